target_sources(bitfold PRIVATE
  config_reading.cpp
  families.cpp
  gemma3.cpp
  gpt2.cpp
  llama.cpp
  llama_layout.cpp
  model_spec.cpp
  rope_config.cpp)
