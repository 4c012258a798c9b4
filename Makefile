# Short ways into CMake and the scripts in tools/. Every target installs what it lacks.

PRESET ?= release
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/bitfold
VENV := $(CACHE)/venv
JOBS := $(shell nproc)
SECONDS ?= 600
PARSERS ?= safetensors gguf compressed-tensors quanto orbitquant slidesparse vptq tokenizer template
THREADED_TESTS := Thread|Api|Hub|Jobs|Compare|Decoder|Scheduler
CXX_FILES = $(shell find bench examples include python src tests -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')

.PHONY: build mpi module wheel demo test gpu-check conformance interop quality lint format
.PHONY: check-all check-install check-real-models check-avx512 check-neon check-sanitize check-threads fuzz
.PHONY: replay bench bench-assistant bench-embeddings bench-torch bench-frontier bench-gguf bench-quanto bench-orbitquant clean configure sanitized everything python
.NOTPARALLEL:

## The program, at build/bitfold, its library, and its CUDA back end where nvcc is found.
build: configure
	cmake --build build --target bitfold-cli bitfold-shared bitfold-back-ends

## build/bitfold-mpi, which shares a compression among the ranks of mpirun.
mpi:
	@tools/install-packages.sh build
	@tools/install-packages.sh mpi
	cmake --preset $(PRESET) --log-level=WARNING -DBITFOLD_MPI=ON
	cmake --build build --target bitfold-mpi

## The Python package, in build/python, for the tests.
module: python
	@tools/install-packages.sh build
	cmake --preset $(PRESET) --log-level=WARNING -DBITFOLD_PYTHON=ON -DPython_EXECUTABLE=$(VENV)/bin/python
	cmake --build build --target bitfold-python

## A wheel in dist/ that holds every library it needs, except NVIDIA's.
wheel: python
	@tools/install-packages.sh build
	$(VENV)/bin/pip wheel --quiet --no-deps --wheel-dir build-wheel/unrepaired .
	PATH="$(VENV)/bin:$$PATH" auditwheel repair --exclude 'libcublasLt.so.*' --wheel-dir dist build-wheel/unrepaired/*.whl

## Compresses a real model, and scores, times and runs it.
demo: build
	@tools/demo.sh

## Needs no GPU, no Hub and no reference data.
test: everything
	ctest --test-dir build -j $(JOBS) --output-on-failure --progress

## Checks the CUDA back end on this machine's GPU, and times it: its usual kernels and their successors, on layers,
## and on whole models beside llama.cpp, which it first builds.
gpu-check: SUCCESSORS = BITFOLD_CUDA_TILES=1 BITFOLD_CUDA_WARPGROUPS=1
gpu-check: build python
	cmake --build build --target bitfold-gpu-check bitfold-make-model
	build/bitfold-gpu-check --gtest_brief=1
	$(SUCCESSORS) build/bitfold-gpu-check --gtest_brief=1 layer
	build/bitfold-gather-limits
	@TARGETS=llama-bench tools/build-peer.sh $(VENV) $(CACHE)/peer-cuda cuda
	$(VENV)/bin/python bench/gpu_models.py $(CACHE)/peer-cuda $(BENCH_FLAGS)

## Against the reference data in $BITFOLD_SHARED (default ../shared). Skipped where it is absent.
conformance: everything module
	$(VENV)/bin/pytest -q tests/conformance

## Against the upstream packages, on a real model.
interop: mpi everything module
	@TARGETS=llama tools/build-peer.sh $(VENV) $(CACHE)/peer
	$(VENV)/bin/pytest -q tests/interop tests/robustness tests/releases

## A few recipes of each method on a real model, against their recorded KL.
quality: build python
	$(VENV)/bin/pytest -q tests/quality

lint: module
	@tools/install-packages.sh lint
	clang-format-19 --dry-run --Werror $(CXX_FILES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	$(VENV)/bin/python tools/tidy.py build

format: python
	@tools/install-packages.sh lint
	clang-format-19 -i $(CXX_FILES)
	$(VENV)/bin/ruff format

## The AVX-512 kernels through SIMDe, on any processor with AVX2. `make test` runs them natively where it can.
check-avx512: python
	@tools/install-packages.sh build
	@tools/install-packages.sh avx512
	cmake --preset avx512 --log-level=WARNING
	cmake --build build-avx512
	ctest --test-dir build-avx512 -j $(JOBS) --output-on-failure
	BITFOLD_PROGRAM=build-avx512/bitfold $(VENV)/bin/pytest -q tests/conformance -k "not load_into"

## The NEON kernels, cross-compiled and run under QEMU.
check-neon: export BITFOLD_SYSROOT = $(CACHE)/sysroot-arm64
check-neon: export BITFOLD_EMULATOR = qemu-aarch64 -L $(BITFOLD_SYSROOT)
check-neon: python
	@tools/install-packages.sh build
	@tools/install-packages.sh arm64
	@tools/make-sysroot.sh $(BITFOLD_SYSROOT)
	cmake --preset arm64 --log-level=WARNING
	cmake --build build-arm64
	ctest --test-dir build-arm64 -j $(JOBS) --output-on-failure
	BITFOLD_PROGRAM=build-arm64/bitfold $(VENV)/bin/pytest -q tests/conformance -k "not load_into"

## From a fresh clone: the README's commands, the wheel, and `pip install` from git.
check-install: python
	$(VENV)/bin/pytest -q tests/install

## Each format's own tool on real models that are not Llamas.
check-real-models: everything module
	@TARGETS=llama tools/build-peer.sh $(VENV) $(CACHE)/peer
	$(VENV)/bin/pytest -q tests/real_models

## The C++ tests under AddressSanitizer and UndefinedBehaviorSanitizer.
check-sanitize: sanitized
	cmake --build build-sanitize
	ctest --test-dir build-sanitize -j $(JOBS) --output-on-failure

## Those that start threads, and the server's, under ThreadSanitizer.
check-threads: export TSAN_OPTIONS = halt_on_error=1
check-threads: python
	@tools/install-packages.sh build
	@tools/install-packages.sh sanitize
	cmake --preset threads --log-level=WARNING
	cmake --build build-threads --target bitfold-tests
	ctest --test-dir build-threads -j $(JOBS) --output-on-failure -R '$(THREADED_TESTS)'
	BITFOLD_PROGRAM=build-threads/bitfold $(VENV)/bin/pytest -q tests/interop/test_server_*.py -k "not soak and not real"

## What takes too long for CI: installations, more real models, emulated instruction sets and sanitizers.
check-all: test conformance interop quality lint check-install check-real-models
check-all: check-avx512 check-neon check-sanitize check-threads

## libFuzzer on each parser, for SECONDS each. Corpora and findings are kept in the cache.
fuzz: sanitized
	cmake --build build-sanitize --target bitfold-fuzz
	printf '%s\n' $(PARSERS) | xargs -P $(JOBS) -n 1 tools/fuzz.sh $(CACHE)/fuzz $(SECONDS)

## Beside llama.cpp, which it first builds for this machine. `TEXT=file` adds the other formats, with their KL.
## `ISA=avx2` holds both to that instruction set, and `BENCH_FLAGS=--quick` takes five minutes.
bench: PEER = $(CACHE)/peer$(ISA:%=-%)
bench: build python
	cmake --build build --target bitfold-limits bitfold-make-model
	@TARGETS=llama-batched-bench tools/build-peer.sh $(VENV) $(PEER) $(ISA)
	$(VENV)/bin/python bench/versus_llama.py $(PEER) $(ISA:%=--isa %) $(if $(TEXT),--text $(TEXT)) $(BENCH_FLAGS)

## The server's cache, drafts, schemas, streams and sampling, beside llama-server: `make bench-assistant TEXT=file`.
bench-assistant: build python
	@TARGETS=llama-server tools/build-peer.sh $(VENV) $(CACHE)/peer
	$(VENV)/bin/python bench/assistant.py $(CACHE)/peer --text $(TEXT) $(BENCH_FLAGS)

## One of the four defining manifests at its model's true size: `make replay MANIFEST=file`.
replay: everything module python
	PYTHONPATH=build/python $(VENV)/bin/python bench/replay.py $(MANIFEST)

## What calibration through torch gains on Whisper and ViT: `make bench-torch TEXT=file PHOTOGRAPHS=folder`.
bench-torch: module
	@tools/install-packages.sh speech
	PYTHONPATH=build/python $(VENV)/bin/python bench/torch_route.py $(TEXT) $(PHOTOGRAPHS)

## Embeddings beside sentence-transformers: `make bench-embeddings TEXT=file`.
bench-embeddings: build python
	$(VENV)/bin/python bench/embeddings.py $(TEXT) $(BENCH_FLAGS)

## The best GGUF in the bytes of each of llama.cpp's: `make bench-frontier TEXT=scored IMPORTANCE=other`.
bench-frontier: PEER = $(CACHE)/peer
bench-frontier: build python
	@TARGETS="llama-imatrix llama-quantize" tools/build-peer.sh $(VENV) $(PEER)
	PYTHONPATH=$(PEER):$(PEER)/site LLAMA_CPP_LIB_PATH=$(PEER)/build/bin \
	  $(VENV)/bin/python bench/gguf_frontier.py $(PEER) --text $(TEXT) --importance $(IMPORTANCE) $(BENCH_FLAGS)

## Each GGUF type beside llama-quantize's, in KL and in time: `make bench-gguf TEXT=file`.
bench-gguf: build python
	@tools/build-peer.sh $(VENV) $(CACHE)/peer
	$(VENV)/bin/python bench/gguf_types.py $(CACHE)/peer --text $(TEXT) $(BENCH_FLAGS)

## qint8 beside optimum-quanto, on the Qwen3-0.6B shape.
bench-quanto: everything python
	$(VENV)/bin/python bench/quanto_model.py

## One W4A4 layer beside the orbitquant package.
bench-orbitquant: everything python
	$(VENV)/bin/python bench/orbitquant_layer.py

clean:
	rm -rf build build-* dist

configure:
	@tools/install-packages.sh build
	cmake --preset $(PRESET) --log-level=WARNING

sanitized:
	@tools/install-packages.sh build
	@tools/install-packages.sh sanitize
	cmake --preset sanitize --log-level=WARNING

everything: configure
	cmake --build build

python:
	@tools/install-packages.sh python
	@tools/make-venv.sh $(VENV)
