# Kernel sources are compiled once per instruction set; src/simd/dispatch.h picks a copy at run time.

option(BITFOLD_EMULATE_AVX512 "For tests: emulate every x86 extension of AVX2, to run its kernels on AVX2" OFF)
option(BITFOLD_EMULATE_AMX "For tests: emulate AMX's tiles, to run its kernels on AVX-512 with BF16" OFF)

# Every kernel has a copy for the VECTOR instruction sets. An extension has copies only of those that it speeds
# up: DOT kernels multiply integers, TABLE kernels look up bytes, and BFLOAT16 and TILE kernels have no others.
set(BITFOLD_VECTOR_ISAS portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND BITFOLD_VECTOR_ISAS avx2 avx512)
  set(BITFOLD_DOT_ISAS ${BITFOLD_VECTOR_ISAS} avxvnni)
  set(BITFOLD_TABLE_ISAS ${BITFOLD_VECTOR_ISAS} avx512vbmi)
  set(BITFOLD_BFLOAT16_ISAS avx512bf16 amx)
  set(BITFOLD_TILE_ISAS amx)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND BITFOLD_VECTOR_ISAS neon)
  set(BITFOLD_DOT_ISAS ${BITFOLD_VECTOR_ISAS} i8mm)
  set(BITFOLD_TABLE_ISAS ${BITFOLD_VECTOR_ISAS})
else()
  set(BITFOLD_DOT_ISAS portable)
  set(BITFOLD_TABLE_ISAS portable)
endif()
set(BITFOLD_ISAS ${BITFOLD_DOT_ISAS} ${BITFOLD_TABLE_ISAS} ${BITFOLD_BFLOAT16_ISAS})
list(REMOVE_DUPLICATES BITFOLD_ISAS)

set(BITFOLD_FLAGS_avx2 -mavx2 -mfma -mf16c)
set(BITFOLD_FLAGS_avxvnni ${BITFOLD_FLAGS_avx2} -mavxvnni)
set(BITFOLD_FLAGS_avx512 ${BITFOLD_FLAGS_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mprfchw)
set(BITFOLD_FLAGS_avx512vbmi ${BITFOLD_FLAGS_avx512} -mavx512vbmi)
set(BITFOLD_FLAGS_avx512bf16 ${BITFOLD_FLAGS_avx512vbmi} -mavx512bf16)
set(BITFOLD_FLAGS_amx ${BITFOLD_FLAGS_avx512bf16})
set(BITFOLD_FLAGS_neon -march=armv8.2-a+dotprod)
set(BITFOLD_FLAGS_i8mm -march=armv8.2-a+dotprod+i8mm)
if(BITFOLD_EMULATE_AVX512)
  foreach(isa avxvnni avx512 avx512vbmi avx512bf16 amx)
    set(BITFOLD_FLAGS_${isa} ${BITFOLD_FLAGS_avx2} -Wno-psabi -I${PROJECT_SOURCE_DIR}/tests
                             "-DBITFOLD_X86_EMULATION=\"emulation/x86.h\"")
  endforeach()
endif()
if(BITFOLD_EMULATE_AVX512 OR BITFOLD_EMULATE_AMX)
  list(APPEND BITFOLD_FLAGS_amx -I${PROJECT_SOURCE_DIR}/tests "-DBITFOLD_TILE_EMULATION=\"emulation/tiles.h\"")
endif()

# Makes an object library, NAME_<isa>, for each of the instruction sets.
function(bitfold_kernel_libraries name isas)
  foreach(isa IN LISTS isas)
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

bitfold_kernel_libraries(bitfold "${BITFOLD_ISAS}")

# Compiles the sources for each instruction set of a family.
function(bitfold_kernel_sources family)
  foreach(isa IN LISTS BITFOLD_${family}_ISAS)
    target_sources(bitfold_${isa} PRIVATE ${ARGN})
  endforeach()
endfunction()
