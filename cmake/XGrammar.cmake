# XGrammar's C++ sources, which Debian lacks, in a target of ours: its own build forces Python bindings and -Werror.

set(xgrammar_version 0.2.9)
set(xgrammar_sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)
set(xgrammar_name xgrammar-${xgrammar_version})
set(BITFOLD_XGRAMMAR_ARCHIVE "" CACHE FILEPATH "${xgrammar_name}.tar.gz, for a build with no network")

# Its source package goes to the user's cache, where every build finds it.
function(fetch_xgrammar result)
  set(cache $ENV{XDG_CACHE_HOME})
  if(NOT cache)
    set(cache $ENV{HOME}/.cache)
  endif()
  set(archive ${cache}/bitfold/sources/${xgrammar_name}.tar.gz)
  set(${result} ${archive} PARENT_SCOPE)
  if(EXISTS ${archive})
    return()
  endif()
  message(NOTICE "Fetching ${xgrammar_name}")
  # pip runs a source package's code to read its metadata, so it is given the hash to check first.
  set(scratch ${PROJECT_BINARY_DIR}/xgrammar-fetch)
  file(WRITE ${scratch}/pin.txt "xgrammar==${xgrammar_version} --hash=sha256:${xgrammar_sha256}\n")
  find_program(python NAMES python3 NO_CACHE NO_CMAKE_FIND_ROOT_PATH)
  # `pip install` hides the installed packages from its builds, pip among them.
  execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE
                          ${python} -m pip download --quiet --no-deps --no-binary xgrammar
                          --requirement ${scratch}/pin.txt --dest ${cache}/bitfold/sources
                  RESULT_VARIABLE failed)
  if(failed)
    stop_for("pip could not fetch ${xgrammar_name}.tar.gz. Name a copy of it with -DBITFOLD_XGRAMMAR_ARCHIVE=FILE, or \
give the build a network and pip" python3-pip)
  endif()
endfunction()

# As published, it lets a string with a bounded length or an unusual pattern hold what JSON forbids there.
function(mend_json_strings file)
  file(READ ${file} text)
  string(REPLACE [[{'\r', '\r'}, {'\n', '\n'}}, true);]] [[{0, 0x1F}}, true);]] text "${text}")
  string(REPLACE [[character >= 0x20 && character <= 0x7e;]] [[true;]] text "${text}")
  string(REPLACE [[if (!language_is_empty) {]]
                 [[XGRAMMAR_CHECK(!language_is_empty) << "a pattern needs a character that JSON escapes"; {]] text "${text}")
  set(unescaped [[return AddSubGrammar(Grammar::FromEBNF(RegexToEBNF(regex)));]])
  string(REPLACE "${unescaped}" "if (json_string) return builder_.AddRegex(regex, true); ${unescaped}" text "${text}")
  file(WRITE ${file} "${text}")
endfunction()

set(xgrammar_root ${PROJECT_BINARY_DIR}/${xgrammar_name})
if(${CMAKE_CURRENT_LIST_FILE} IS_NEWER_THAN ${xgrammar_root}/unpacked)
  set(xgrammar_archive ${BITFOLD_XGRAMMAR_ARCHIVE})
  if(NOT xgrammar_archive)
    fetch_xgrammar(xgrammar_archive)
  endif()
  file(SHA256 ${xgrammar_archive} found_sha256)
  if(NOT found_sha256 STREQUAL xgrammar_sha256)
    message(FATAL_ERROR "${xgrammar_archive} is not ${xgrammar_name} as published. Delete it, and configure again.")
  endif()
  set(wanted cpp include 3rdparty/picojson 3rdparty/dlpack/include)
  list(TRANSFORM wanted PREPEND ${xgrammar_name}/)
  file(ARCHIVE_EXTRACT INPUT ${xgrammar_archive} DESTINATION ${PROJECT_BINARY_DIR} PATTERNS ${wanted})
  mend_json_strings(${xgrammar_root}/cpp/json_schema_converter.cc)
  file(TOUCH ${xgrammar_root}/unpacked)
endif()

file(GLOB xgrammar_sources ${xgrammar_root}/cpp/*.cc ${xgrammar_root}/cpp/converter_ext/*.cc
     ${xgrammar_root}/cpp/support/*.cc)
add_library(xgrammar STATIC ${xgrammar_sources})
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 COMPILE_WARNING_AS_ERROR OFF)
target_compile_options(xgrammar PRIVATE -w)
# Its messages come to src/engine/grammar.cpp, and not to stderr.
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0
                                            XGRAMMAR_LOG_CUSTOMIZE=1)
target_include_directories(xgrammar SYSTEM PUBLIC ${xgrammar_root}/include ${xgrammar_root}/3rdparty/dlpack/include
                                           PRIVATE ${xgrammar_root}/3rdparty/picojson)
