target_sources(bitfold PRIVATE
  encoder.cpp
  map.cpp
  quanto.cpp
  reader.cpp)
bitfold_kernel_sources(kernels.cpp)
