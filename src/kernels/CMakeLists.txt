target_sources(bitfold PRIVATE
  cuda_loader.cpp
  dense_linear.cpp
  device_matrix.cpp
  float8.cpp
  float8_linear.cpp
  grouped_linear.cpp
  input_rounding.cpp
  integer_linear.cpp
  integer_matrix.cpp
  linear.cpp
  linear_algebra.cpp
  runtime.cpp)
bitfold_kernel_sources(
  attention_kernels.cpp
  float_kernels.cpp
  grouped_kernels.cpp
  integer_kernels.cpp
  two_of_four_kernels.cpp
  vector_kernels.cpp)
target_link_libraries(bitfold PRIVATE ${CMAKE_DL_LIBS})
