# Fails if an object built for one instruction set defines a function that other code could be linked to.
cmake_minimum_required(VERSION 3.25)

execute_process(COMMAND ${NM} --defined-only --extern-only --demangle ${OBJECTS}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]*" functions "${symbols}")
list(FILTER functions EXCLUDE REGEX "bitfold::${ISA}::|__clang_call_terminate")
if(functions)
  list(JOIN functions "\n" listing)
  message(FATAL_ERROR "Compiled with ${ISA} instructions, but shared with other code:\n${listing}")
endif()
