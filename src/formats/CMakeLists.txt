target_sources(bitfold PRIVATE
  description.cpp
  reader.cpp
  recipe.cpp
  registry.cpp)

add_subdirectory(quanto)
