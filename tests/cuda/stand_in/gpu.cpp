// A small GPU made of heap memory. Where the real one calls a library, this checks what the library demands,
// and multiplies in plain loops.
#include "backends/cuda/gpu.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <numeric>

#include "base/float16.h"
#include "cuda/stand_in/threads.h"

namespace bitfold::cuda {
namespace {

using stand_in::require;

constexpr size_t kAlignment = 256;

void require_aligned(std::initializer_list<const void*> matrices) {
  for (const void* matrix : matrices) {
    require(reinterpret_cast<uintptr_t>(matrix) % kAlignment == 0, "cuBLASLt is promised aligned matrices");
  }
}

template <class Element, class Sum>
void multiply_as(const Gemm& gemm) {
  const auto widened = [&](const std::byte* matrix, size_t rows) {
    std::vector<Sum> values(rows * gemm.columns);
    std::vector<Element> stored(values.size());
    std::memcpy(stored.data(), matrix, stored.size() * sizeof(Element));  // which the sanitizer checks
    std::ranges::transform(stored, values.begin(), [](Element element) { return static_cast<Sum>(element); });
    return values;
  };
  const std::vector<Sum> weights = widened(gemm.weights, gemm.rows);
  const std::vector<Sum> tokens = widened(gemm.tokens, gemm.token_count);
  std::vector<Sum> sums(gemm.token_count * gemm.rows);
  for (size_t i = 0; i < sums.size(); ++i) {
    const Sum* row = &weights[i % gemm.rows * gemm.columns];
    sums[i] = std::inner_product(row, row + gemm.columns, &tokens[i / gemm.rows * gemm.columns], Sum{});
  }
  std::memcpy(gemm.sums, sums.data(), sums.size() * sizeof(Sum));
}

}  // namespace

struct Gpu::Platform {
  void queue(const std::function<void()>& work) const {
    recording != nullptr ? recording->push_back(work) : work();
  }

  std::vector<std::function<void()>>* recording = nullptr;
};

Gpu::Gpu(const device::Host& host)
    : host_(host),
      traits_{.name = "stand-in",
              .capability = 0,
              .memory_bytes = size_t{1} << 30,
              .processors = 3,
              .shared_bytes = size_t{123} << 10,
              .prefers_tiles = is_on(kTilesVariable),
              .has_warpgroups = is_on(kWarpgroupsVariable)},
      platform_(std::make_unique<Platform>()) {}

Gpu::~Gpu() = default;

std::shared_ptr<std::byte> Gpu::allocate_bytes(size_t bytes) {
  require(platform_->recording == nullptr, "a graph must not allocate");
  if (bytes > traits_.memory_bytes) fail_for_memory(bytes);
  auto* memory = static_cast<std::byte*>(operator new(bytes, std::align_val_t{kAlignment}));
  std::memset(memory, 0, bytes);
  return {memory, [](std::byte* data) { operator delete(data, std::align_val_t{kAlignment}); }};
}

Buffer<float> Gpu::allocate_on_host(size_t size) { return allocate<float>(size); }

void Gpu::copy_bytes(MatrixView<const std::byte> from, std::byte* to, size_t to_stride) {
  require(platform_->recording == nullptr, "a graph must not copy");
  for (size_t row = 0; row < from.rows; ++row)
    std::memcpy(to + row * to_stride, from.row(row).data(), from.columns);
}

void Gpu::finish() { require(platform_->recording == nullptr, "a graph must not wait"); }

std::function<void()> Gpu::record(FunctionRef<void()> work) {
  std::vector<std::function<void()>> launches;
  platform_->recording = &launches;
  work();
  platform_->recording = nullptr;
  return [launches] {
    for (const auto& launch : launches) launch();
  };
}

void Gpu::multiply(const Gemm& gemm) {
  require(gemm.rows % Gemm::kRowMultiple == 0 && gemm.columns % Gemm::kColumnMultiple == 0 &&
              (!gemm.is_integer || gemm.token_count % Gemm::kTokenMultiple == 0),
          "the libraries need padded sizes");
  require_aligned({gemm.weights, gemm.tokens, gemm.sums});
  platform_->queue(
      [gemm] { gemm.is_integer ? multiply_as<int8_t, int32_t>(gemm) : multiply_as<Float16, float>(gemm); });
}

void Gpu::multiply(ConstFloats a, ConstFloats b, Floats c) {
  require_aligned({a.data, b.data, c.data});
  for (size_t row = 0; row < c.rows; ++row) {
    std::ranges::fill(c.row(row), 0);
    for (size_t k = 0; k < b.rows; ++k) {
      for (size_t column = 0; column < c.columns; ++column)
        c.row(row)[column] += a.row(row)[k] * b.row(k)[column];
    }
  }
}

bool Gpu::has_sparse_product() { return true; }

Buffer<std::byte> Gpu::compress(const std::byte* weights, size_t rows, size_t columns) {
  for (size_t i = 0; i < rows * columns; i += 4) {
    require(std::count(weights + i, weights + i + 4, std::byte{}) >= 2, "sparse weights must be 2:4");
  }
  return upload(std::span(weights, rows * columns));
}

void Gpu::multiply_sparse(const Gemm& gemm) {
  require(gemm.is_integer, "the sparse product is int8");
  multiply(gemm);
}

void stand_in::queue(Gpu& gpu, const Launch& shape, const std::function<void()>& kernel) {
  require(shape.blocks > 0 && shape.block_rows > 0 && shape.block_rows <= 65535, "a grid's size is limited");
  require(shape.threads > 0 && shape.threads <= 1024 && shape.threads % 32 == 0, "a block is 1 to 32 warps");
  require(shape.shared_bytes <= gpu.traits().shared_bytes, "shared memory is limited");
  gpu.platform().queue([shape, kernel] { run(shape, kernel); });
}

}  // namespace bitfold::cuda
