add_library(bitfold_random_models STATIC random_model.cpp)
target_include_directories(bitfold_random_models PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(bitfold_random_models PUBLIC bitfold)

add_executable(bitfold-apply-layer apply_layer.cpp)
target_link_libraries(bitfold-apply-layer PRIVATE bitfold)
add_executable(bitfold-make-model make_model.cpp)
target_link_libraries(bitfold-make-model PRIVATE bitfold_random_models)
add_executable(bitfold-vptq-quantize vptq_quantize.cpp)
target_link_libraries(bitfold-vptq-quantize PRIVATE bitfold)

if(BITFOLD_BENCHMARKS)
  add_executable(bitfold-check-screen check_screen.cpp)
  target_link_libraries(bitfold-check-screen PRIVATE bitfold)

  find_package(benchmark REQUIRED)
  add_executable(bitfold-time-layer time_layer.cpp)
  target_link_libraries(bitfold-time-layer PRIVATE bitfold benchmark::benchmark)
endif()
