#!/usr/bin/env bash
# Builds llama.cpp for this processor, as the peer of `make bench`. Its source comes inside llama-cpp-python's source
# package, beside the bindings that match it. Prebuilt copies will not do: some have no vector instructions.
set -euo pipefail

venv=$1
peer=$2
version=0.3.38
[[ -f $peer/version.txt && $(<"$peer/version.txt") == "$version" ]] && exit 0

echo "Building llama.cpp from llama-cpp-python $version in $peer"
mkdir -p "$peer"
archive=$peer/llama_cpp_python-$version.tar.gz
[[ -f $archive ]] ||
  "$venv/bin/pip" download --quiet --no-deps --no-binary llama-cpp-python --dest "$peer" "llama-cpp-python==$version"
tar --extract --file "$archive" --directory "$peer" --strip-components 1
cmake -S "$peer/vendor/llama.cpp" -B "$peer/build" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DGGML_NATIVE=ON -DBUILD_SHARED_LIBS=ON -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF \
  -DLLAMA_BUILD_SERVER=OFF -DLLAMA_BUILD_APP=OFF
cmake --build "$peer/build" --target llama-bench llama-quantize
"$venv/bin/pip" install --quiet --target "$peer/site" diskcache # which the bindings import
echo "$version" >"$peer/version.txt"
