target_sources(bitfold PRIVATE
  decoder.cpp
  describe.cpp
  embedding.cpp
  head.cpp
  head_screen.cpp
  rough_head.cpp
  score.cpp)
