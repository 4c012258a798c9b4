target_sources(bitfold PRIVATE isa.cpp)
