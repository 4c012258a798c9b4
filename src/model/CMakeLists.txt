target_sources(bitfold PRIVATE
  byte_head.cpp
  decoder.cpp
  describe.cpp
  embedding.cpp
  head.cpp
  head_screen.cpp
  rough_head.cpp
  score.cpp)
