#!/bin/sh
# Prints the Debian packages of the libraries that CMake looks for, one a line.
exec sed -n 's/^ *need_library(\([^ ]*\) .*/\1/p' "$(dirname "$0")/../cmake/Dependencies.cmake"
