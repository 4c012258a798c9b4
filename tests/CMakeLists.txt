include(GoogleTest)

add_executable(bitfold-tests)
target_include_directories(bitfold-tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(bitfold-tests PRIVATE bitfold bitfold_random_models bitfold_server GTest::gmock GTest::gtest_main)
# Optimising assertion macros doubles the build time and gains nothing.
target_compile_options(bitfold-tests PRIVATE -O0)
add_dependencies(bitfold-tests bitfold-cli)
gtest_discover_tests(bitfold-tests DISCOVERY_MODE PRE_TEST)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER test_sources EXCLUDE REGEX "/tests/(cuda/|fuzz/main)")
target_sources(bitfold-tests PRIVATE ${test_sources})
add_subdirectory(cuda)

# Compiled everywhere, so that it is linted; linked only where there is a libFuzzer.
add_library(bitfold_fuzz_main OBJECT fuzz/main.cpp)
target_include_directories(bitfold_fuzz_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(bitfold_fuzz_main PUBLIC bitfold bitfold_random_models)
if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  add_executable(bitfold-fuzz fuzz/mutate_json.cpp fuzz/targets.cpp support/models.cpp)
  target_link_libraries(bitfold-fuzz PRIVATE bitfold_fuzz_main)
  target_link_options(bitfold-fuzz PRIVATE -fsanitize=fuzzer)
endif()

add_test(NAME Architecture.Layers
         COMMAND ${CMAKE_COMMAND} -DSOURCES=${PROJECT_SOURCE_DIR}/src -P ${CMAKE_CURRENT_SOURCE_DIR}/check_layers.cmake)
add_test(NAME Build.NamesEveryMissingPackage
         COMMAND ${CMAKE_COMMAND} -DPROJECT=${PROJECT_SOURCE_DIR} -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/bare-machine
                 -DCOMPILER=${CMAKE_CXX_COMPILER} -DGENERATOR=${CMAKE_GENERATOR} -DMAKE=${CMAKE_MAKE_PROGRAM}
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/check_missing_packages.cmake)
foreach(isa IN LISTS BITFOLD_ISAS)
  if(BITFOLD_FLAGS_${isa} AND CMAKE_BUILD_TYPE STREQUAL Release)
    add_test(NAME Architecture.KernelSymbols/${isa}
             COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa} "-DOBJECTS=$<TARGET_OBJECTS:bitfold_${isa}>"
                     -P ${CMAKE_CURRENT_SOURCE_DIR}/check_kernel_symbols.cmake)
  endif()
endforeach()
