target_sources(bitfold PRIVATE
  encoder.cpp
  gguf.cpp
  lattice_blocks.cpp
  lattice_points.cpp
  mixes.cpp
  model_writer.cpp
  reader.cpp
  repacker.cpp
  scalar_blocks.cpp
  tokenizer_keys.cpp)
