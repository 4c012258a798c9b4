# Kernel sources are compiled once per instruction set; src/simd/dispatch.h picks a copy at run time.

option(BITFOLD_EMULATE_AVX512 "For tests: build the AVX-512 kernels through SIMDe, to run on AVX2" OFF)

set(BITFOLD_ISAS portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND BITFOLD_ISAS avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND BITFOLD_ISAS neon)
endif()
set(BITFOLD_FLAGS_avx2 -mavx2 -mfma -mf16c)
set(BITFOLD_FLAGS_avx512 ${BITFOLD_FLAGS_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
set(BITFOLD_FLAGS_neon -march=armv8.2-a+dotprod)
if(BITFOLD_EMULATE_AVX512)
  set(BITFOLD_FLAGS_avx512 ${BITFOLD_FLAGS_avx2} -Wno-psabi -I${PROJECT_SOURCE_DIR}/tests
                           "-DBITFOLD_AVX512_EMULATION=\"emulation/avx512.h\"")
endif()

# Makes an object library, NAME_<isa>, for each instruction set.
function(bitfold_kernel_libraries name)
  foreach(isa IN LISTS BITFOLD_ISAS)
    add_library(${name}_${isa} OBJECT ${ARGN})
    target_include_directories(${name}_${isa} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
    target_compile_definitions(${name}_${isa} PRIVATE BITFOLD_ISA=${isa} BITFOLD_ISA_HEADER="simd/${isa}.h")
    # Optimised in every build type: a shared helper that is not inlined would be emitted with this
    # instruction set's flags, and the linker could hand that copy to a CPU that cannot run it.
    target_compile_options(${name}_${isa} PRIVATE ${BITFOLD_FLAGS_${isa}} -O3)
    if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
      target_compile_options(${name}_${isa} PRIVATE -fno-sanitize=fuzzer-no-link) # kernels parse nothing
    endif()
  endforeach()
endfunction()

bitfold_kernel_libraries(bitfold)

function(bitfold_kernel_sources)
  foreach(isa IN LISTS BITFOLD_ISAS)
    target_sources(bitfold_${isa} PRIVATE ${ARGN})
  endforeach()
endfunction()
