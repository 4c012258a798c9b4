target_sources(bitfold PRIVATE
  config.cpp
  device.cpp
  layout.cpp
  linear.cpp
  reader.cpp
  stored_module.cpp
  verify.cpp
  vptq.cpp)
bitfold_kernel_sources(kernels.cpp)
