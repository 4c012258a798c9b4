target_sources(bitfold PRIVATE
  calibrate.cpp
  error_feedback.cpp
  hessian.cpp
  sampled_text.cpp
  saved_statistics.cpp)
