cmake_minimum_required(VERSION 3.25)
include(cmake/Dependencies.cmake)
expect_compiler()
project(bitfold VERSION 0.1.0 LANGUAGES CXX)

option(BITFOLD_TESTS "Build the tests" ON)
option(BITFOLD_BENCHMARKS "Build the benchmarks" ON)
option(BITFOLD_PYTHON "Build the Python module, which needs nanobind" OFF)
option(BITFOLD_MPI "Build bitfold-mpi, which shares a compression among MPI ranks" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# One set of objects goes into the programs, the shared library and the Python module.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

# Stored bytes must not depend on the compiler's choice to fuse a multiply and an add.
add_compile_options(-ffp-contract=off -fno-math-errno)
# Honours "#pragma omp simd" on plain loops; no OpenMP runtime is involved.
add_compile_options(-fopenmp-simd)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
                    -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict) # GCC 12 raises it inside std::string (GCC bug 105329)
endif()

find_dependencies()

include(cmake/Kernels.cmake)
include(cmake/XGrammar.cmake)
add_subdirectory(src)
if(BITFOLD_PYTHON)
  add_subdirectory(python)
endif()
if(NOT SKBUILD)
  include(cmake/Install.cmake)
endif()

if(BITFOLD_TESTS OR BITFOLD_BENCHMARKS)
  add_subdirectory(bench)
endif()
if(BITFOLD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
