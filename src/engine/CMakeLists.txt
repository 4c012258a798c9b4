target_sources(bitfold PRIVATE
  chat/assistant.cpp
  chat/call_readers.cpp
  chat/conversation.cpp
  chat/dialect.cpp
  chat/reply.cpp
  chat/tool_history.cpp
  continuation.cpp
  drafter.cpp
  engine.cpp
  generate.cpp
  generation_settings.cpp
  grammar.cpp
  json_schema.cpp
  logit_processor.cpp
  prefix_cache.cpp
  sampler.cpp
  scheduler.cpp
  slot.cpp
  speculation.cpp)
target_link_libraries(bitfold PRIVATE xgrammar)
