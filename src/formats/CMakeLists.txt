target_sources(bitfold PRIVATE
  config_keys.cpp
  credits.cpp
  description.cpp
  effort.cpp
  format.cpp
  loader_notes.cpp
  module_names.cpp
  packed_groups.cpp
  provenance.cpp
  reader.cpp
  recipe.cpp
  registry.cpp
  scaled_rows.cpp
  scaled_rows_reader.cpp
  stray_codes.cpp
  widths.cpp)

add_subdirectory(bitnet)
add_subdirectory(compressed_tensors)
add_subdirectory(gguf)
add_subdirectory(gptq)
add_subdirectory(orbitquant)
add_subdirectory(quanto)
add_subdirectory(slidesparse)
add_subdirectory(vptq)
