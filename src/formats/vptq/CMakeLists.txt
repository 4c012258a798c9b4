target_sources(bitfold PRIVATE
  choices.cpp
  codebooks.cpp
  config.cpp
  encoder.cpp
  layout.cpp
  nearest.cpp
  quantizer.cpp
  reader.cpp
  request.cpp
  sizing.cpp
  stored_module.cpp
  training.cpp
  verify.cpp
  vptq.cpp)
bitfold_kernel_sources(VECTOR search_kernels.cpp)
