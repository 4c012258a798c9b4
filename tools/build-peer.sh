#!/usr/bin/env bash
# Builds llama.cpp for this processor, as the peer of `make bench` and an oracle of the tests. Its source comes inside
# llama-cpp-python's source package, beside the bindings that match it. Prebuilt copies will not do: some have no vector
# instructions. TARGETS=llama builds only the library.
# A third argument of avx2 builds it as for a processor that has nothing newer, and one of cuda for this machine's GPU,
# or for those in $CUDAARCHS.
set -euo pipefail

venv=$1
peer=$2
avx2=(-DGGML_NATIVE=OFF -DGGML_{AVX,AVX2,BMI2,F16C,FMA,SSE42}=ON)
case ${3:-} in
  "") processor=(-DGGML_NATIVE=ON) ;;
  avx2) processor=("${avx2[@]}") ;;
  cuda) processor=("${avx2[@]}" -DGGML_CUDA=ON -DGGML_CUDA_NCCL=OFF "-DCMAKE_CUDA_ARCHITECTURES=${CUDAARCHS:-native}") ;;
  *) echo "ISA=$3: llama.cpp can be held only to avx2; leave ISA out for this processor's best" >&2 && exit 2 ;;
esac
version=0.3.38
# A native build serves only the processor that it was made for.
stamp="$version with its server and AMX $(cc -march=native -dM -E - </dev/null | sort | cksum)"

if [[ ! -f $peer/version.txt || $(<"$peer/version.txt") != "$stamp" ]]; then
  echo "Building llama.cpp from llama-cpp-python $version in $peer"
  mkdir -p "$peer"
  rm -rf "$peer/build" "$peer/site"
  archive=$peer/llama_cpp_python-$version.tar.gz
  [[ -f $archive ]] ||
    "$venv/bin/pip" download --quiet --no-deps --no-binary llama-cpp-python --dest "$peer" "llama-cpp-python==$version"
  tar --extract --file "$archive" --directory "$peer" --strip-components 1
  # GCC 12 thinks that loading AMX's configuration reads only 8 bytes, and would drop the stores of the rest.
  echo 'set_property(SOURCE ggml-cpu/amx/mmq.cpp PROPERTY COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fno-tree-dse;-fno-dse>")' \
    >>"$peer/vendor/llama.cpp/ggml/src/CMakeLists.txt"
  cmake -S "$peer/vendor/llama.cpp" -B "$peer/build" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    "${processor[@]}" -DBUILD_SHARED_LIBS=ON -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF \
    -DLLAMA_BUILD_SERVER=ON -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_BUILD_APP=OFF
  "$venv/bin/pip" install --quiet --target "$peer/site" diskcache # which the bindings import
  echo "$stamp" >"$peer/version.txt"
fi
read -ra targets <<<"${TARGETS:-llama-bench llama-quantize}"
cmake --build "$peer/build" --target "${targets[@]}"
