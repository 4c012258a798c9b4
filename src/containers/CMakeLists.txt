target_sources(bitfold PRIVATE
  checkpoint.cpp
  finite.cpp
  loaded_names.cpp
  modules.cpp
  problems.cpp
  tensor.cpp
  safetensors/safetensors.cpp
  safetensors/tensor_writer.cpp
  side_files/checksums.cpp
  side_files/custom_code.cpp
  side_files/side_files.cpp)
