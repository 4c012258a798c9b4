# A library of its own, so that libbitfold needs no Boost.
add_library(bitfold_server STATIC
  access.cpp
  api.cpp
  chat_request.cpp
  completion.cpp
  completion_job.cpp
  completion_request.cpp
  embedding_input.cpp
  embedding_job.cpp
  embedding_modules.cpp
  http_connection.cpp
  http_server.cpp
  metrics.cpp
  parameters.cpp
  pooling.cpp
  response_job.cpp
  response_request.cpp
  served_model.cpp
  stop_strings.cpp
  work_queue.cpp)
target_link_libraries(bitfold_server PUBLIC bitfold PRIVATE Boost::headers OpenSSL::Crypto)
# One thread runs every handler, so Asio needs no fences, which ThreadSanitizer cannot follow.
set_source_files_properties(http_connection.cpp http_server.cpp
                            PROPERTIES COMPILE_DEFINITIONS BOOST_ASIO_DISABLE_FENCED_BLOCK)
# These only move JSON about, and optimising them takes longer than they will ever run.
set_source_files_properties(chat_request.cpp completion_job.cpp completion_request.cpp embedding_input.cpp
                            http_connection.cpp http_server.cpp parameters.cpp response_job.cpp response_request.cpp
                            PROPERTIES COMPILE_OPTIONS -Og)
