target_sources(bitfold PRIVATE
  block_grid.cpp
  calibrate.cpp
  error_feedback.cpp
  guessed_costs.cpp
  hessian.cpp
  sampled_text.cpp
  saved_statistics.cpp)
bitfold_kernel_sources(block_kernels.cpp)
