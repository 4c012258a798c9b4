add_library(bitfold_commands STATIC
  chat_command.cpp
  chat_input.cpp
  checkpoint_commands.cpp
  command.cpp
  compare_command.cpp
  console.cpp
  info_command.cpp
  measuring_commands.cpp
  model_commands.cpp
  program.cpp
  serve_command.cpp
  summary_report.cpp
  tokenize_command.cpp
  verify_command.cpp
  ../base/os/signals.cpp)
target_link_libraries(bitfold_commands PUBLIC bitfold PRIVATE bitfold_server CLI11::CLI11)
# Parsing arguments takes no time, but optimising the parser does.
set_source_files_properties(program.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(bitfold-cli main.cpp)
set_target_properties(bitfold-cli PROPERTIES OUTPUT_NAME bitfold)
target_link_libraries(bitfold-cli PRIVATE bitfold_commands)

if(BITFOLD_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX)
  add_executable(bitfold-mpi mpi_main.cpp)
  target_link_libraries(bitfold-mpi PRIVATE bitfold_commands MPI::MPI_CXX)
endif()
