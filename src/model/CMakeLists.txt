target_sources(bitfold PRIVATE
  decoder.cpp
  embedding.cpp
  head.cpp
  head_screen.cpp
  rough_head.cpp)
