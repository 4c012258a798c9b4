target_sources(bitfold PRIVATE
  coded_matrix.cpp
  codes.cpp
  decode.cpp
  input_stage.cpp
  sliding.cpp)
bitfold_kernel_sources(input_kernels.cpp)
