target_sources(bitfold PRIVATE
  description.cpp
  error_feedback.cpp
  gptq.cpp
  hessian.cpp
  module_names.cpp
  reader.cpp
  recipe.cpp
  registry.cpp)

add_subdirectory(orbitquant)
add_subdirectory(quanto)
add_subdirectory(slidesparse)
add_subdirectory(vptq)
