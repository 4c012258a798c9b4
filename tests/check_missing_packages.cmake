# Configures the project where no library can be found, then where no compiler can, and expects each message to
# hold one command that installs every package.

execute_process(COMMAND ${PROJECT}/tools/list-libraries.sh OUTPUT_VARIABLE libraries COMMAND_ERROR_IS_FATAL ANY)
separate_arguments(libraries UNIX_COMMAND "${libraries}")

function(expect_named packages)
  file(REMOVE_RECURSE ${SCRATCH})
  execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=CXX PKG_CONFIG_LIBDIR=${SCRATCH} PKG_CONFIG_PATH=
                          ${CMAKE_COMMAND} -S ${PROJECT} -B ${SCRATCH} -G ${GENERATOR} -DCMAKE_MAKE_PROGRAM=${MAKE}
                          -DCMAKE_FIND_ROOT_PATH=${SCRATCH} ${ARGN}
                  OUTPUT_QUIET ERROR_VARIABLE said)
  file(REMOVE_RECURSE ${SCRATCH})
  string(REGEX MATCH "apt-get install [^\n]*" command "${said}")
  foreach(package IN LISTS packages)
    string(FIND "${command} " " ${package} " place)
    if(place EQUAL -1)
      message(FATAL_ERROR "${package} is not in the command:\n${said}")
    endif()
  endforeach()
endfunction()

expect_named("libcli11-dev;${libraries}" -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY
             -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY -DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY)
expect_named("g++;${libraries}" -DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=ONLY)
