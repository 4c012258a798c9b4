target_sources(bitfold PRIVATE
  config_writer.cpp
  reader.cpp)
