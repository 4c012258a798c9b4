target_sources(bitfold PRIVATE
  flags.cpp
  jobs.cpp
  layers.cpp
  loaded_model.cpp
  model.cpp
  reply_options.cpp
  reports.cpp
  requests.cpp
  run_options.cpp)
