#include "backends/cpu/word_matrix.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "weights/decode.h"

namespace bitfold {
namespace {

constexpr size_t kVectors = WordPanel::kVectors;
constexpr size_t kDepth = WordPanel::kDepth;
/// Of each side. A task's sums and one stretch of its panels stay in the L2 cache.
constexpr size_t kTaskPanels = 4;
constexpr size_t kTaskVectors = kTaskPanels * kVectors;

class WordLinear final : public Linear {
 public:
  WordLinear(std::span<const CodedMatrix> matrices, size_t outputs, Runtime& runtime)
      : Linear(matrices.front().columns(), outputs), runtime_(runtime) {
    for (const CodedMatrix& matrix : matrices) {
      const auto decoded = [&](size_t first, size_t count) {
        thread_local Matrix rows;
        rows.reshape(count, matrix.columns());
        decode_rows(matrix, first, rows);
        return ConstFloats(rows);
      };
      parts_.emplace_back(matrix.rows, matrix.columns(), decoded, runtime);
      const size_t end = bias_.size() + matrix.rows;
      bias_.insert(bias_.end(), matrix.bias.begin(), matrix.bias.end());
      bias_.resize(end);
    }
  }

  void apply(ConstFloats x, Floats y) const override {
    const WordMatrix tokens = WordMatrix::of_rows(x, runtime_);
    size_t first = 0;
    for (const WordMatrix& part : parts_) {
      tokens.multiply(part, {&bias_[first], y.rows, part.size(), 0}, y.slice_columns(first, part.size()));
      first += part.size();
    }
  }

 private:
  Runtime& runtime_;
  std::vector<WordMatrix> parts_;
  std::vector<float> bias_;
};

}  // namespace

WordMatrix::WordMatrix(size_t count, size_t depth, Runtime& runtime)
    : count_(count),
      depth_(depth),
      runtime_(runtime),
      panels_(ceil_div(count, kVectors) * ceil_div(depth, kDepth)) {}

WordMatrix::WordMatrix(size_t count, size_t depth, FunctionRef<ConstFloats(size_t, size_t)> rows,
                       Runtime& runtime)
    : WordMatrix(count, depth, runtime) {
  runtime.pool.for_each_run(count, kVectors, [&](size_t first, size_t size) {
    const ConstFloats vectors = rows(first, size);
    for (size_t k = 0; k < depth; k += kDepth)
      word_kernels(runtime.isa)
          .pack_rows(vectors.slice_columns(k, std::min(kDepth, depth - k)), panels_[index_of(first, k)]);
  });
}

WordMatrix WordMatrix::of_rows(ConstFloats matrix, Runtime& runtime) {
  return {matrix.rows, matrix.columns,
          [&](size_t first, size_t count) { return matrix.slice_rows(first, count); }, runtime};
}

WordMatrix WordMatrix::of_columns(ConstFloats matrix, Runtime& runtime) {
  WordMatrix words(matrix.columns, matrix.rows, runtime);
  runtime.pool.for_each_run(matrix.columns, kVectors, [&](size_t first, size_t count) {
    for (size_t k = 0; k < matrix.rows; k += kDepth) {
      word_kernels(runtime.isa)
          .pack_columns(matrix.block(k, first, std::min(kDepth, matrix.rows - k), count),
                        words.panels_[words.index_of(first, k)]);
    }
  });
  return words;
}

size_t WordMatrix::index_of(size_t vector, size_t position) const {
  return vector / kVectors * ceil_div(depth_, kDepth) + position / kDepth;
}

void WordMatrix::multiply(const WordMatrix& other, ConstFloats addend, Floats y, bool only_upper) const {
  const size_t bands = ceil_div(count_, kTaskVectors);
  runtime_.pool.for_each(bands * ceil_div(other.count_, kTaskVectors), [&](size_t task) {
    const size_t top = task % bands * kTaskVectors;
    const size_t left = task / bands * kTaskVectors;
    if (only_upper && top > left) return;
    alignas(kCacheLine) std::array<std::array<float, kVectors * kVectors>, kTaskPanels * kTaskPanels>
        squares{};
    const auto for_each_square = [&](const auto& work) {
      for (size_t i = 0; i < squares.size(); ++i) {
        const size_t row = top + i % kTaskPanels * kVectors;
        const size_t column = left + i / kTaskPanels * kVectors;
        if (row < count_ && column < other.count_ && (!only_upper || row <= column))
          work(row, column, squares[i].data());
      }
    };
    for (size_t k = 0; k < depth_; k += kDepth) {
      for_each_square([&](size_t row, size_t column, float* square) {
        word_kernels(runtime_.isa)
            .add_dots(panels_[index_of(row, k)], other.panels_[other.index_of(column, k)],
                      std::min(kDepth, depth_ - k), square);
      });
    }
    for_each_square([&](size_t row, size_t column, const float* square) {
      const size_t height = std::min(kVectors, count_ - row);
      const size_t width = std::min(kVectors, other.count_ - column);
      word_kernels(runtime_.isa)
          .finish(square, addend.block(row, column, height, width), y.block(row, column, height, width));
    });
  });
}

LinearPtr word_linear(std::span<const CodedMatrix> matrices, Runtime& runtime) {
  size_t outputs = 0;
  for (const CodedMatrix& matrix : matrices) outputs += matrix.rows;
  return std::make_unique<WordLinear>(matrices, outputs, runtime);
}

}  // namespace bitfold
