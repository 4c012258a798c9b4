add_library(bitfold STATIC)
target_include_directories(bitfold PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(bitfold PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
foreach(isa IN LISTS BITFOLD_ISAS)
  target_link_libraries(bitfold PRIVATE bitfold_${isa})
endforeach()

# A layer includes only those before it.
add_subdirectory(base)
add_subdirectory(hub)
add_subdirectory(checkpoint)
add_subdirectory(text)
add_subdirectory(simd)
add_subdirectory(kernels)
