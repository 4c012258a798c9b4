target_sources(bitfold PRIVATE
  allocate.cpp
  block_grid.cpp
  calibrate.cpp
  error_feedback.cpp
  guessed_costs.cpp
  hessian.cpp
  openings.cpp
  patched_weights.cpp
  regression.cpp
  sampled_text.cpp
  saved_statistics.cpp
  saved_streams.cpp
  sensitivity.cpp
  sequential.cpp
  streams.cpp
  tuning.cpp)
bitfold_kernel_sources(block_kernels.cpp)
