target_sources(bitfold PRIVATE
  attention.cpp
  batch.cpp
  block.cpp
  config.cpp
  decoder.cpp
  device_stack.cpp
  embedding.cpp
  head_screen.cpp
  logit_processor.cpp
  rope.cpp
  rough_head.cpp
  sampler.cpp
  sequence.cpp)
