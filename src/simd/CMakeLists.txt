target_sources(bitfold PRIVATE isa.cpp)
set_property(SOURCE isa.cpp TARGET_DIRECTORY bitfold PROPERTY COMPILE_DEFINITIONS
             BITFOLD_EMULATE_AVX512=$<IF:$<BOOL:${BITFOLD_EMULATE_AVX512}>,true,false>
             BITFOLD_EMULATE_AMX=$<IF:$<BOOL:${BITFOLD_EMULATE_AMX}>,true,false>)
