target_sources(bitfold PRIVATE
  linear.cpp
  runtime.cpp
  cpu/linear_algebra.cpp
  cpu/products/dense_linear.cpp
  cpu/products/float8_linear.cpp
  cpu/products/grouped_linear.cpp
  cpu/products/input_rounding.cpp
  cpu/products/integer_linear.cpp
  cpu/products/integer_matrix.cpp
  cuda/host/cuda_loader.cpp
  cuda/host/device_matrix.cpp)
bitfold_kernel_sources(
  cpu/kernels/attention_kernels.cpp
  cpu/kernels/float_kernels.cpp
  cpu/kernels/grouped_kernels.cpp
  cpu/kernels/integer_kernels.cpp
  cpu/kernels/two_of_four_kernels.cpp
  cpu/kernels/vector_kernels.cpp)

add_subdirectory(cuda)
