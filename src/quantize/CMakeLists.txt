target_sources(bitfold PRIVATE
  allocate.cpp
  block_grid.cpp
  calibrate.cpp
  error_feedback.cpp
  expert_samples.cpp
  folding.cpp
  guessed_costs.cpp
  hessian.cpp
  moments.cpp
  openings.cpp
  patched_weights.cpp
  regression.cpp
  reordering.cpp
  sampled_text.cpp
  saved_statistics.cpp
  saved_streams.cpp
  sensitivity.cpp
  sequential.cpp
  splitting.cpp
  streams.cpp
  tuning.cpp)
bitfold_kernel_sources(VECTOR block_kernels.cpp)
