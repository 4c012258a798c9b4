target_sources(bitfold PRIVATE
  bert.cpp
  config_reading.cpp
  families.cpp
  gemma3.cpp
  gemma4.cpp
  gpt2.cpp
  gpt_oss.cpp
  lfm2.cpp
  llama.cpp
  llama_layout.cpp
  model_spec.cpp
  qwen3_5.cpp
  rope_config.cpp)
