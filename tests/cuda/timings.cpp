// Products on random weights, with tokens and outputs in device memory. Each is timed as a graph of launches
// that take turns among copies of the weights, several times the L2 cache in all.
#include "cuda/timings.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include <fmt/core.h>

#include "backends/cuda/host/cuda_loader.h"
#include "backends/cuda/host/lowering.h"
#include "backends/cuda/product.h"
#include "base/float16.h"
#include "base/median.h"
#include "base/stopwatch.h"
#include "base/strings.h"
#include "support/random_blocks.h"

namespace bitfold::cuda {
namespace {

using device::Coding;

struct Kind {
  std::string name;
  double bits;  ///< a weight, as the format stores it
  std::function<void(device::Matrix&)> describe;
};

class Timer {
 public:
  Timer() : host_(pool_), gpu_(host_), workspace_(gpu_), noise_(kNoiseBytes) {
    std::ranges::generate(noise_, [&] { return static_cast<std::byte>(random_()); });
    std::vector<float> values(kMaxValues);
    const std::vector<float> cycle = random_floats(1'000'003);
    for (size_t i = 0; i < values.size(); ++i) values[i] = cycle[i % cycle.size()];
    tokens_ = gpu_.upload(values);
    outputs_ = gpu_.allocate<float>(kMaxValues);
  }

  Gpu& gpu() { return gpu_; }

  /// Of one call, in a graph of `calls`.
  double seconds(size_t calls, FunctionRef<void(size_t call)> queue) {
    const auto all = [&] {
      for (size_t call = 0; call < calls; ++call) queue(call);
    };
    all();
    const std::function<void()> replay = gpu_.record(all);
    std::vector<double> times(5);
    for (double& time : times) {
      gpu_.finish();
      const Stopwatch stopwatch;
      replay();
      gpu_.finish();
      time = stopwatch.seconds() / static_cast<double>(calls);
    }
    return median(times);
  }

  /// Bytes read and written by a copy, each second.
  double bandwidth() {
    constexpr size_t kBytes = size_t{1} << 30;
    auto from = gpu_.allocate<std::byte>(kBytes);
    auto to = gpu_.allocate<std::byte>(kBytes);
    const auto copy = [&] {
      const Stopwatch stopwatch;
      for (int i = 0; i < 16; ++i) gpu_.copy(from.data(), kBytes, to.data());
      gpu_.finish();
      return 32.0 * kBytes / stopwatch.seconds();
    };
    copy();
    return copy();
  }

  std::vector<Product> products(const Kind& kind, size_t rows, size_t columns) {
    device::Matrix matrix{.scheme = {.input = {.features = columns}}, .rows = rows};
    kind.describe(matrix);
    const device::Scheme& scheme = matrix.scheme;
    matrix.read_row = noise(scheme.coding == Coding::Table ? mask_of(scheme.bits)
                            : scheme.dtype == DType::BF16  ? 0xBFFFBFFF
                                                           : ~0U);
    matrix.read_blocks = [&](size_t row) {
      BlockRow blocks(
          {.group_columns = scheme.blocks.group_columns, .block_columns = scheme.blocks.block_columns},
          columns);
      noise(mask_of(scheme.bits))(row, std::as_writable_bytes(std::span(blocks.codes)));
      for (size_t i = 0; i < blocks.scales.size(); ++i) {
        blocks.scales[i] = 0.01F + 1e-5F * static_cast<float>(blocks.codes[i] + (row + i) % 97);
        blocks.mins[i] = blocks.scales[i] * (static_cast<float>(1 << scheme.bits) - 1) / 2;
      }
      return blocks;
    };
    matrix.read_fields = [&](size_t row, std::span<uint32_t> fields) {
      noise((1U << (matrix.codebooks.centroid_bits + matrix.codebooks.residual_bits)) - 1)(
          row, std::as_writable_bytes(fields));
    };
    matrix.read_slid_row = noise(0x00FF00FF);
    constexpr double kAllBytes = 200e6;
    std::vector<Product> copies;
    while (static_cast<double>(copies.size() * rows * columns) * kind.bits / 8 < kAllBytes)
      copies.emplace_back(workspace_, std::span(&matrix, 1));
    return copies;
  }

  double seconds(const std::vector<Product>& copies, size_t tokens) {
    const size_t rows = copies.front().out_features();
    return seconds(
        round_up(tokens <= Product::kMaxStreamedTokens ? 100 : 8, copies.size()), [&](size_t call) {
          const Product& product = copies[call % copies.size()];
          product.queue({tokens_.data(), product.in_features()}, {outputs_.data(), tokens, rows}, false);
        });
  }

  /// Random bytes, with `mask` on each four.
  Buffer<std::byte> random_bytes(size_t rows, size_t row_bytes, uint32_t mask) {
    constexpr size_t kDistinctRows = 1021;
    std::vector<std::byte> bytes(kDistinctRows * row_bytes);
    pool_.for_each(kDistinctRows,
                   [&](size_t row) { noise(mask)(row, {&bytes[row * row_bytes], row_bytes}); });
    auto matrix = gpu_.allocate<std::byte>(rows * row_bytes);
    for (size_t first = 0; first < matrix.size(); first += bytes.size()) {
      gpu_.copy(bytes.data(), std::min(bytes.size(), matrix.size() - first), matrix.data() + first);
    }
    return matrix;
  }

  std::vector<float> random_floats(size_t count) {
    std::vector<float> values(count);
    std::ranges::generate(values, [&] { return normal_(random_); });
    return values;
  }

  void shuffle(device::Input& input) {
    input.sources.resize(input.features);
    std::iota(input.sources.begin(), input.sources.end(), 0);
    std::ranges::shuffle(input.sources, random_);
    input.factors.assign(input.features, 1);
  }

 private:
  static constexpr size_t kNoiseBytes = size_t{1} << 24;
  static constexpr size_t kMaxValues = size_t{4096} * 28672;

  static uint32_t mask_of(size_t bits) { return 0x01010101U * ((1 << bits) - 1); }

  device::RowReader noise(uint32_t mask) const {
    return [this, mask](size_t row, std::span<std::byte> stored) {
      const std::byte* from = &noise_[row * 104'729 % (kNoiseBytes - stored.size())];
      for (size_t i = 0; i < stored.size(); i += sizeof mask) {
        uint32_t word = 0;
        std::memcpy(&word, from + i, sizeof word);
        word &= mask;
        std::memcpy(&stored[i], &word, sizeof word);
      }
    };
  }

  ThreadPool pool_;
  ProgramHost host_;
  Gpu gpu_;
  Workspace workspace_;
  std::mt19937 random_;
  std::normal_distribution<float> normal_;
  std::vector<std::byte> noise_;
  Buffer<float> tokens_;
  Buffer<float> outputs_;
};

std::vector<Kind> all_kinds(Timer& timer) {
  const auto plain = [](DType dtype) { return [=](device::Matrix& matrix) { matrix.scheme.dtype = dtype; }; };
  const auto affine = [](size_t bits) {
    return [=](device::Matrix& matrix) {
      matrix.scheme = {.input = matrix.scheme.input,
                       .coding = Coding::Blocks,
                       .bits = bits,
                       .blocks = {.group_columns = 128, .block_columns = 128, .has_mins = true}};
    };
  };
  const auto gguf = [](gguf::Type type) {
    const gguf::TypeInfo& info = gguf::info_of(type);
    return Kind{
        fmt::format("gguf {}", info.name),
        8.0 * static_cast<double>(info.block_bytes) / static_cast<double>(info.block_columns),
        [type](device::Matrix& matrix) {
          matrix.scheme =
              lower_for_cuda(test::random_block_matrix(type, 1, matrix.scheme.input.features)).front().scheme;
        }};
  };
  const auto slid = [](size_t group) {
    return [=](device::Matrix& matrix) {
      matrix.scheme.input.rounding = device::Rounding::ByPeak;
      matrix.scheme.slid_group = group;
    };
  };
  const auto ternary = [](device::Matrix& matrix) {
    matrix.scheme = {.input = matrix.scheme.input, .coding = Coding::Table, .bits = 2, .table = {-1, 0, 1}};
    matrix.scheme.input.rounding = device::Rounding::ByPeak;
  };
  const auto rotated = [&timer](device::Matrix& matrix) {
    matrix.scheme = {.input = matrix.scheme.input, .coding = Coding::Table, .bits = 4};
    device::Input& input = matrix.scheme.input;
    timer.shuffle(input);
    input.hadamard_block = input.features & -input.features;
    input.rounding = device::Rounding::Direction;
    for (int i = 0; i < 16; ++i) {
      input.levels.push_back(matrix.scheme.table[i] = static_cast<int8_t>(16 * i - 120));
      if (i > 0) input.boundaries.push_back(0.004F * static_cast<float>(i - 8));
    }
  };
  const auto vectors = [&timer](size_t length, size_t centroid_bits, size_t residual_bits) {
    return [=, &timer](device::Matrix& matrix) {
      matrix.scheme.coding = Coding::Vectors;
      timer.shuffle(matrix.scheme.input);
      matrix.codebooks = {length, centroid_bits, residual_bits, timer.random_floats(length << centroid_bits),
                          timer.random_floats(residual_bits > 0 ? length << residual_bits : 0)};
    };
  };
  return {{"dense bf16", 16, plain(DType::BF16)},
          {"quanto qint8", 8, plain(DType::I8)},
          {"quanto qfloat8", 8, plain(DType::F8_E4M3)},
          {"quanto qint4", 4.25, affine(4)},
          {"quanto qint2", 2.25, affine(2)},
          {"orbitquant w4a4", 4, rotated},
          {"slidesparse 2:8", 8, slid(8)},
          {"slidesparse 2:4", 8, slid(4)},
          {"slidesparse ternary", 2, ternary},
          {"vptq v8-k65536-4096", 3.5, vectors(8, 16, 12)},
          {"vptq v8-k256-256", 2, vectors(8, 8, 8)},
          {"vptq v4-k256-256", 4, vectors(4, 8, 8)},
          {"vptq v4-k4096", 3, vectors(4, 12, 0)},
          gguf(gguf::Type::Q8_0),
          gguf(gguf::Type::Q6_K),
          gguf(gguf::Type::Q5_K),
          gguf(gguf::Type::Q4_K),
          gguf(gguf::Type::Q4_0),
          gguf(gguf::Type::IQ4_XS),
          gguf(gguf::Type::Q3_K),
          gguf(gguf::Type::Q2_K)};
}

/// Dense halves, with nothing done to the tokens or the sums.
double library_seconds(Timer& timer, size_t rows, size_t columns, size_t tokens) {
  constexpr uint32_t kFiniteHalves = 0xBFFFBFFF;
  const size_t copies = ceil_div(200'000'000, 2 * rows * columns);
  const auto weights = timer.random_bytes(copies * rows, 2 * columns, kFiniteHalves);
  const auto operands = timer.random_bytes(tokens, 2 * columns, kFiniteHalves);
  auto sums = timer.gpu().allocate<uint32_t>(tokens * rows);
  return timer.seconds(round_up(tokens <= Product::kMaxStreamedTokens ? 100 : 8, copies), [&](size_t call) {
    timer.gpu().multiply({false, rows, columns, tokens, weights.data() + call % copies * 2 * rows * columns,
                          operands.data(), sums.data()});
  });
}

void time_layer(Timer& timer, size_t rows, size_t columns, double bandwidth) {
  constexpr size_t kTokens[] = {1, 4, 16, 512, 4096};
  const auto print_row = [&](const std::string& name, double bits,
                             FunctionRef<double(size_t tokens)> seconds) {
    const double rate = static_cast<double>(rows * columns) * bits / 8 / seconds(1);
    fmt::print("{:<22}{:>9.0f}%", name, 100 * rate / bandwidth);
    for (const size_t tokens : kTokens) fmt::print("{:>9.1f}", 1e6 * seconds(tokens));
    fmt::print("\n");
  };
  fmt::print("{:<22}{:>10}", "tokens", "1");
  for (const size_t tokens : kTokens) fmt::print("{:>9}", tokens);
  fmt::print("\n");
  print_row("cuBLASLt f16", 16, [&](size_t tokens) { return library_seconds(timer, rows, columns, tokens); });
  for (const Kind& kind : all_kinds(timer)) {
    const std::vector<Product> copies = timer.products(kind, rows, columns);
    print_row(kind.name, kind.bits, [&](size_t tokens) { return timer.seconds(copies, tokens); });
  }
}

void time_square(Timer& timer, size_t size) {
  Gpu& gpu = timer.gpu();
  auto sums = gpu.allocate<uint32_t>(size * size);
  const auto seconds = [&](size_t group, bool searches = false) {
    const size_t columns = group == 0 ? size : round_up(ceil_div(size, group) * (2 * group - 4), 128);
    const auto tokens = timer.random_bytes(size, columns, ~0U);
    auto weights = timer.random_bytes(size, columns, group == 0 ? ~0U : 0x00FF00FF);
    if (group > 0) weights = gpu.compress(weights.data(), size, columns);
    const Gemm gemm{true, size, columns, size, weights.data(), tokens.data(), sums.data()};
    if (searches)
      gpu.multiply_sparse({true, size, columns, size, gemm.weights, gemm.tokens, gemm.sums, true});
    return timer.seconds(8, [&](size_t) { group == 0 ? gpu.multiply(gemm) : gpu.multiply_sparse(gemm); });
  };
  const double dense = seconds(0);
  fmt::print("{:<22}{:>7.2f} ms\n", "cuBLASLt dense", 1e3 * dense);
  if (!gpu.has_sparse_product()) return fmt::print("cuSPARSELt was not found\n");
  for (const size_t group : {4, 6, 8}) {
    const double usual = seconds(group);
    const double searched = seconds(group, true);
    fmt::print("{:<22}{:>7.2f} ms{:>7.2f}x; after a search,{:>7.2f} ms{:>7.2f}x\n",
               fmt::format("cuSPARSELt 2:{}", group), 1e3 * usual, dense / usual, 1e3 * searched,
               dense / searched);
  }
}

}  // namespace

void print_timings(const std::string& filter) {
  Timer timer;
  const Gpu::Traits& traits = timer.gpu().traits();
  const double bandwidth = timer.bandwidth();
  fmt::print("\n{}, sm_{}: a copy reads and writes {:.0f} GB/s\n", traits.name, traits.capability,
             bandwidth / 1e9);
  const auto starts = [&](const std::string& title) {
    if (contains(title, filter)) fmt::print("\n{}\n", title);
    return contains(title, filter);
  };
  for (const auto& [rows, columns] : {std::pair<size_t, size_t>{28672, 8192}, {4096, 4096}}) {
    if (starts(fmt::format("A layer of {}x{}: its stored bytes as a share of that rate, then microseconds",
                           rows, columns))) {
      time_layer(timer, rows, columns, bandwidth);
    }
  }
  if (starts("The int8 product of two squares of 16384")) time_square(timer, 16384);
}

}  // namespace bitfold::cuda
