target_sources(bitfold PRIVATE
  continuation.cpp
  conversation.cpp
  engine.cpp
  generate.cpp
  generation_settings.cpp
  logit_processor.cpp
  sampler.cpp
  scheduler.cpp)
