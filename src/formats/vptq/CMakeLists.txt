target_sources(bitfold PRIVATE
  config.cpp
  layout.cpp
  linear.cpp
  reader.cpp
  stored_module.cpp
  verify.cpp
  vptq.cpp)
bitfold_kernel_sources(kernels.cpp)
