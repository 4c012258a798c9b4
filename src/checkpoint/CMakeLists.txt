target_sources(bitfold PRIVATE
  checkpoint.cpp
  checksums.cpp
  custom_code.cpp
  finite.cpp
  loaded_names.cpp
  modules.cpp
  problems.cpp
  safetensors.cpp
  side_files.cpp
  tensor.cpp
  tensor_writer.cpp)
