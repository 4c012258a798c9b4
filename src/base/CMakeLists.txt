target_sources(bitfold PRIVATE
  audience.cpp
  buffer.cpp
  cgroup.cpp
  digest.cpp
  dtype.cpp
  error.cpp
  file.cpp
  file_watch.cpp
  json.cpp
  json_limits.cpp
  json_parser.cpp
  json_records.cpp
  json_view.cpp
  model_file.cpp
  options.cpp
  pasted_json.cpp
  progress.cpp
  public_name.cpp
  scratch_folder.cpp
  sha256.cpp
  side_file_names.cpp
  staging.cpp
  strings.cpp
  temporary.cpp
  text_file.cpp
  thread_pool.cpp
  utf8.cpp
  version.cpp
  weight_buffer.cpp
  weight_files.cpp)
target_link_libraries(bitfold PRIVATE OpenSSL::Crypto)
set_source_files_properties(version.cpp TARGET_DIRECTORY bitfold
  PROPERTIES COMPILE_DEFINITIONS BITFOLD_VERSION="${PROJECT_VERSION}")
