target_sources(bitfold PRIVATE
  codebooks.cpp
  config.cpp
  device.cpp
  encoder.cpp
  layout.cpp
  linear.cpp
  nearest.cpp
  quantizer.cpp
  reader.cpp
  request.cpp
  sizing.cpp
  stored_module.cpp
  training.cpp
  verify.cpp
  vptq.cpp)
bitfold_kernel_sources(kernels.cpp search_kernels.cpp)
