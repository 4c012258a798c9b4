# The shared library, which exports only the public API, and what `cmake --install` copies.

include(CMakePackageConfigHelpers)

add_library(bitfold-shared SHARED $<TARGET_OBJECTS:bitfold>)
target_link_libraries(bitfold-shared PRIVATE bitfold)
if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize) # Clang links a sanitizer's runtime into programs only
  target_link_options(bitfold-shared PRIVATE LINKER:--no-undefined)
endif()
target_compile_features(bitfold-shared INTERFACE cxx_std_20)
target_include_directories(bitfold-shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                    $<INSTALL_INTERFACE:include>)
set_target_properties(bitfold-shared PROPERTIES
  OUTPUT_NAME bitfold
  EXPORT_NAME bitfold
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
add_library(bitfold::bitfold ALIAS bitfold-shared)

install(TARGETS bitfold-cli RUNTIME DESTINATION bin)
install(TARGETS bitfold-shared EXPORT bitfold LIBRARY DESTINATION lib)
install(DIRECTORY include/bitfold DESTINATION include)
install(EXPORT bitfold NAMESPACE bitfold:: FILE bitfoldConfig.cmake DESTINATION lib/cmake/bitfold)
write_basic_package_version_file(bitfoldConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/bitfoldConfigVersion.cmake DESTINATION lib/cmake/bitfold)
if(TARGET bitfold-cuda)
  install(TARGETS bitfold-cuda LIBRARY DESTINATION lib)
endif()
