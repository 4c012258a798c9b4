target_sources(bitfold PRIVATE
  attention.cpp
  batch.cpp
  block.cpp
  config.cpp
  decoder.cpp
  embedding.cpp
  head_screen.cpp
  rope.cpp
  sampler.cpp
  sequence.cpp)
