target_sources(bitfold PRIVATE
  byte_grid.cpp
  coded_matrix.cpp
  codes.cpp
  decode.cpp
  input_stage.cpp
  sliding.cpp)
bitfold_kernel_sources(VECTOR input_kernels.cpp)
