target_sources(bitfold PRIVATE
  gptq.cpp)
