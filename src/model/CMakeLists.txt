target_sources(bitfold PRIVATE
  decoder.cpp
  embedding.cpp
  head.cpp
  head_screen.cpp
  logit_processor.cpp
  rough_head.cpp
  sampler.cpp)
