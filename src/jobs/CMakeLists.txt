target_sources(bitfold PRIVATE
  benchmark.cpp
  compress.cpp
  corpus.cpp
  destination.cpp
  evaluate.cpp
  export.cpp
  forward.cpp
  generate.cpp
  inspect.cpp
  locate.cpp
  stored_weights.cpp)
