target_sources(bitfold PRIVATE
  benchmark.cpp
  calibrate.cpp
  calibration_text.cpp
  compress.cpp
  corpus.cpp
  destination.cpp
  evaluate.cpp
  export.cpp
  forward.cpp
  generate.cpp
  inspect.cpp
  locate.cpp
  module_store.cpp
  outcomes.cpp
  output_layout.cpp
  saved_statistics.cpp
  stored_weights.cpp)
