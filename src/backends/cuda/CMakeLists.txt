# The back end is a library of its own, built where nvcc is found. Nothing else depends on it.

set(BITFOLD_CUDA_ARCHITECTURES "80;89;90" CACHE STRING "GPUs to build for; later ones compile the last one's PTX")
find_program(BITFOLD_NVCC nvcc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin
             DOC "The CUDA compiler, or OFF for no CUDA back end")

# The tests' stand-in shares these two parts.
set(kernels attention.cu batch.cu norm.cu pack.cu panels.cu rotate.cu sample.cu stream_tiles.cu stream_vectors.cu
            rowwise/packing.cu rowwise/stream.cu)
list(TRANSFORM kernels PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(BITFOLD_CUDA_KERNELS ${kernels} CACHE INTERNAL "")
add_library(bitfold_cuda_host OBJECT EXCLUDE_FROM_ALL backend.cpp ferry.cpp held_input.cpp held_weights.cpp pack_tiles.cpp
                                                      product.cpp stack.cpp rowwise/hold.cpp)
target_include_directories(bitfold_cuda_host PUBLIC ${PROJECT_SOURCE_DIR}/src)

# What `make build` asks for, whether or not there is a back end.
add_custom_target(bitfold-back-ends)
if(NOT BITFOLD_NVCC)
  return()
endif()

file(REAL_PATH ${BITFOLD_NVCC} toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
find_path(BITFOLD_CUDA_INCLUDE cublasLt.h HINTS ${toolkit}/include)
find_library(BITFOLD_CUDART cudart_static HINTS ${toolkit}/lib64 ${toolkit}/lib)
find_library(BITFOLD_CUBLASLT cublasLt HINTS ${toolkit}/lib64 ${toolkit}/lib)
execute_process(COMMAND ${BITFOLD_NVCC} --version OUTPUT_VARIABLE banner)
string(REGEX MATCH "release ([0-9.]+)" banner "${banner}")
if(CMAKE_MATCH_1 VERSION_LESS 12.3 OR NOT (BITFOLD_CUDA_INCLUDE AND BITFOLD_CUDART AND BITFOLD_CUBLASLT))
  message(WARNING "No CUDA back end is built: it needs CUDA 12.3 or later with cuBLAS, and ${toolkit} is not that")
  return()
endif()

execute_process(COMMAND ${BITFOLD_NVCC} -ccbin ${CMAKE_CXX_COMPILER} -E -x cu /dev/null
                RESULT_VARIABLE refused OUTPUT_QUIET ERROR_VARIABLE reason)
if(refused)
  message(WARNING "No CUDA back end is built, because nvcc refuses the C++ compiler: ${reason}")
  return()
endif()

# CMake 3.25.1, which is Debian 12's, cannot ask nvcc for C++20, so the kernels have a command of their own.
set(flags -std=c++20 -O2 -ccbin ${CMAKE_CXX_COMPILER} -Xcompiler=-fPIC,-fvisibility=hidden --expt-relaxed-constexpr
          -ftz=true -prec-div=false -prec-sqrt=false -Xptxas=--warn-on-spills -diag-suppress=554 # a MatrixView of constants converts to itself
          -I${PROJECT_SOURCE_DIR}/src [[-DBITFOLD_CUDA_PLATFORM="backends/cuda/nvidia/platform.cuh"]])
if(CMAKE_COMPILE_WARNING_AS_ERROR)
  list(APPEND flags -Werror=all-warnings)
endif()
foreach(architecture IN LISTS BITFOLD_CUDA_ARCHITECTURES)
  list(APPEND usual_targets -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
list(GET BITFOLD_CUDA_ARCHITECTURES -1 newest)
list(APPEND usual_targets -gencode=arch=compute_${newest},code=compute_${newest})
# Only sm_90 runs these. For any other GPU they are empty.
set(panels_targets -gencode=arch=compute_90a,code=sm_90a -gencode=arch=compute_80,code=compute_80)

add_library(bitfold_cuda_device STATIC EXCLUDE_FROM_ALL nvidia/dense_gemm.cpp nvidia/gpu.cpp nvidia/sparse_gemm.cpp)
foreach(kernel IN LISTS kernels)
  cmake_path(GET kernel STEM name)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.cu.o)
  set(targets ${usual_targets})
  if(DEFINED ${name}_targets)
    set(targets ${${name}_targets})
  endif()
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${BITFOLD_NVCC} ${flags} ${targets} -MD -MF ${object}.d -c ${kernel} -o ${object}
    DEPENDS ${kernel}
    DEPFILE ${object}.d
    COMMENT "Building CUDA object ${name}.cu.o"
    VERBATIM)
  target_sources(bitfold_cuda_device PRIVATE ${object})
endforeach()
target_include_directories(bitfold_cuda_device PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(bitfold_cuda_device SYSTEM PRIVATE ${BITFOLD_CUDA_INCLUDE})
target_link_libraries(bitfold_cuda_device PRIVATE ${BITFOLD_CUBLASLT} ${BITFOLD_CUDART} ${CMAKE_DL_LIBS} Threads::Threads)

add_library(bitfold-cuda MODULE)
target_link_libraries(bitfold-cuda PRIVATE bitfold_cuda_host bitfold_cuda_device)
target_link_options(bitfold-cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
set_target_properties(bitfold-cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                              INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(bitfold-back-ends bitfold-cuda)

# Not a part of the back end, but built by the same compiler.
set(gather_limits ${PROJECT_SOURCE_DIR}/bench/gather_limits.cu)
add_custom_target(bitfold-gpu-limits
  COMMAND ${BITFOLD_NVCC} ${flags} ${usual_targets} ${gather_limits} -o ${PROJECT_BINARY_DIR}/bitfold-gather-limits
  VERBATIM)
