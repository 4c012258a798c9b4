execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(bitfold-python NB_SUPPRESS_WARNINGS module.cpp)
target_compile_options(nanobind-static PRIVATE -w)
target_link_libraries(bitfold-python PRIVATE bitfold_commands)
set_target_properties(bitfold-python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY bitfold)

if(SKBUILD)
  add_dependencies(bitfold-python bitfold-back-ends)
  install(TARGETS bitfold-python LIBRARY DESTINATION bitfold)
  if(TARGET bitfold-cuda)
    install(TARGETS bitfold-cuda LIBRARY DESTINATION bitfold)
  endif()
else()
  # The package is whole in the build folder, for the tests.
  file(GLOB sources CONFIGURE_DEPENDS bitfold/*.py)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/bitfold)
  foreach(source IN LISTS sources)
    cmake_path(GET source FILENAME name)
    file(CREATE_LINK ${source} ${CMAKE_CURRENT_BINARY_DIR}/bitfold/${name} SYMBOLIC)
  endforeach()
endif()
