target_sources(bitfold PRIVATE isa.cpp)
if(BITFOLD_EMULATE_AVX512)
  set_source_files_properties(isa.cpp TARGET_DIRECTORY bitfold PROPERTIES COMPILE_DEFINITIONS BITFOLD_AVX512_EMULATION)
endif()
