target_sources(bitfold PRIVATE
  compressed_tensors.cpp
  config_writer.cpp
  encoder.cpp
  reader.cpp)
