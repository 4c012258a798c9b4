# One set of tests, in two programs: over the stand-in, and over the real back end.

include(CheckLinkerFlag)

add_library(bitfold_cuda_tests OBJECT EXCLUDE_FROM_ALL backend_test.cpp compress_test.cpp ../support/models.cpp)
target_include_directories(bitfold_cuda_tests PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(bitfold_cuda_tests PUBLIC bitfold bitfold_random_models GTest::gmock)
target_compile_options(bitfold_cuda_tests PRIVATE -O0)

check_linker_flag(CXX -fsanitize=address,alignment BITFOLD_HAS_SANITIZER)
if(BITFOLD_HAS_SANITIZER AND NOT CMAKE_CROSSCOMPILING)
  set(sanitize -fsanitize=address,alignment -fno-sanitize-recover=all)
  add_executable(bitfold-stand-in-tests stand_in/gpu.cpp stand_in/threads.cpp ${BITFOLD_CUDA_KERNELS})
  target_link_libraries(bitfold-stand-in-tests PRIVATE bitfold_cuda_tests bitfold_cuda_host GTest::gtest_main)
  target_link_options(bitfold-stand-in-tests PRIVATE ${sanitize})
  set_source_files_properties(${BITFOLD_CUDA_KERNELS} PROPERTIES
    LANGUAGE CXX
    COMPILE_DEFINITIONS BITFOLD_CUDA_PLATFORM="cuda/stand_in/platform.h"
    COMPILE_OPTIONS "${sanitize};-O1;-g1;-fno-strict-aliasing;-Wno-unknown-pragmas")
  set_source_files_properties(stand_in/threads.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
  gtest_discover_tests(bitfold-stand-in-tests DISCOVERY_MODE PRE_TEST)
  add_test(NAME Cuda.TilesAndWarpgroups
           COMMAND bitfold-stand-in-tests --gtest_brief=1 --gtest_filter=-*Compression*:*Draw*:*WithoutWarpgroups)
  set_tests_properties(Cuda.TilesAndWarpgroups PROPERTIES ENVIRONMENT "BITFOLD_CUDA_TILES=1;BITFOLD_CUDA_WARPGROUPS=1" COST 99)
endif()

if(TARGET bitfold_cuda_device)
  add_executable(bitfold-gpu-check gpu_check.cpp timings.cpp)
  add_dependencies(bitfold-gpu-check bitfold-gpu-limits)
  # It travels alone to a machine with a GPU, so static libraries come first where there are any.
  target_link_libraries(bitfold-gpu-check PRIVATE $<TARGET_FILE:bitfold>)
  foreach(name crypto pcre2-8 utf8proc)
    find_library(BITFOLD_STATIC_${name} lib${name}.a)
    target_link_libraries(bitfold-gpu-check PRIVATE $<$<BOOL:${BITFOLD_STATIC_${name}}>:${BITFOLD_STATIC_${name}}>)
  endforeach()
  set_source_files_properties(gpu_check.cpp PROPERTIES COMPILE_OPTIONS -O0) # so that all of fmt is emitted
  target_link_libraries(bitfold-gpu-check PRIVATE bitfold_cuda_tests bitfold_cuda_host bitfold_cuda_device)
  target_link_options(bitfold-gpu-check PRIVATE LINKER:--as-needed -static-libstdc++ -static-libgcc)
else()
  add_custom_target(bitfold-gpu-check
    COMMAND ${CMAKE_COMMAND} -E echo "There is no CUDA back end to check: put nvcc 12.3 or later on the PATH"
    COMMAND ${CMAKE_COMMAND} -E false
    VERBATIM)
endif()

if(TARGET bitfold_cuda_device AND TARGET bitfold-stand-in-tests)
  # The program is linked to the stand-in, so that is what dlopen finds under the real library's name.
  add_library(bitfold_stand_in_cusparselt SHARED stand_in/cusparselt.cpp)
  set_target_properties(bitfold_stand_in_cusparselt PROPERTIES OUTPUT_NAME cusparseLt SOVERSION 0)
  add_executable(bitfold-sparse-gemm-tests sparse_gemm_test.cpp stand_in/gpu.cpp stand_in/threads.cpp
                                           ${PROJECT_SOURCE_DIR}/src/backends/cuda/nvidia/sparse_gemm.cpp)
  target_include_directories(bitfold-sparse-gemm-tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_include_directories(bitfold-sparse-gemm-tests SYSTEM PRIVATE ${BITFOLD_CUDA_INCLUDE})
  target_link_libraries(bitfold-sparse-gemm-tests PRIVATE bitfold bitfold_stand_in_cusparselt GTest::gtest_main)
  target_link_options(bitfold-sparse-gemm-tests PRIVATE ${sanitize} LINKER:--no-as-needed)
  gtest_discover_tests(bitfold-sparse-gemm-tests DISCOVERY_MODE PRE_TEST)
endif()
