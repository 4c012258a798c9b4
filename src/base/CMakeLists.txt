target_sources(bitfold PRIVATE
  base64.cpp
  dtype.cpp
  error.cpp
  float8.cpp
  options.cpp
  progress.cpp
  strings.cpp
  table.cpp
  thread_pool.cpp
  utf8.cpp
  version.cpp
  weight_buffer.cpp
  files/digest.cpp
  files/gguf_names.cpp
  files/model_file.cpp
  files/public_name.cpp
  files/sha256.cpp
  files/side_file_names.cpp
  files/text_file.cpp
  files/weight_files.cpp
  json/json.cpp
  json/json_limits.cpp
  json/json_parser.cpp
  json/json_records.cpp
  json/json_view.cpp
  json/pasted_json.cpp
  os/audience.cpp
  os/cgroup.cpp
  os/file.cpp
  os/file_watch.cpp
  os/memory.cpp
  os/numa.cpp
  os/process.cpp
  os/scratch_folder.cpp
  os/shared_library.cpp
  os/staging.cpp
  os/temporary.cpp
  os/terminal.cpp)
target_link_libraries(bitfold PRIVATE OpenSSL::Crypto ${CMAKE_DL_LIBS})
set_source_files_properties(version.cpp TARGET_DIRECTORY bitfold
  PROPERTIES COMPILE_DEFINITIONS BITFOLD_VERSION="${PROJECT_VERSION}")
