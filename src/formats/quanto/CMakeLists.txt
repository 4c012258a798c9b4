target_sources(bitfold PRIVATE
  choices.cpp
  contents.cpp
  encoder.cpp
  grid.cpp
  layout.cpp
  map.cpp
  module_writer.cpp
  optimizers.cpp
  quanto.cpp
  reader.cpp
  selection.cpp
  shapes.cpp
  stored_module.cpp)
bitfold_kernel_sources(VECTOR kernels.cpp)
