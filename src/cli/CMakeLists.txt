add_executable(bitfold-cli
  checkpoint_commands.cpp
  command.cpp
  console.cpp
  info_command.cpp
  main.cpp
  model_commands.cpp
  summary_report.cpp
  table.cpp)
set_target_properties(bitfold-cli PROPERTIES OUTPUT_NAME bitfold)
target_link_libraries(bitfold-cli PRIVATE bitfold CLI11::CLI11)
# Parsing arguments takes no time, but optimising the parser does.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
