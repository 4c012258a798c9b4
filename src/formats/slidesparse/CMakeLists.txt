target_sources(bitfold PRIVATE
  choices.cpp
  encoder.cpp
  manifest.cpp
  module_converter.cpp
  prune.cpp
  reader.cpp
  settings.cpp
  slid_rows.cpp
  slidesparse.cpp
  sparsegpt.cpp
  verify.cpp)
