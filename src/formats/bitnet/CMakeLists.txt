target_sources(bitfold PRIVATE
  bitnet.cpp
  ternary.cpp)
