#include "backends/cpu/word_matrix.h"

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/amx_kernels.h"
#include "base/arithmetic.h"
#include "weights/decode.h"

namespace bitfold {
namespace {

constexpr size_t kVectors = WordPanel::kVectors;
constexpr size_t kDepth = WordPanel::kDepth;
/// Of each side. A task's sums and one stretch of its panels stay in the L2 cache.
constexpr size_t kTaskPanels = 4;
constexpr size_t kTaskVectors = kTaskPanels * kVectors;

const WordKernels& kernels_for(Isa isa) {
  const AmxKernels* amx = amx_kernels(isa);
  return amx != nullptr ? *amx->words : word_kernels(isa);
}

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
      kernels_for(runtime.isa)
          .pack_rows(vectors.slice_columns(k, std::min(kDepth, depth - k)), panels_[index_of(first, k)]);
  });
}

WordMatrix WordMatrix::of_rows(ConstFloats matrix, Runtime& runtime) {
  return {matrix.rows, matrix.columns,
          [&](size_t first, size_t count) { return matrix.slice_rows(first, count); }, runtime};
}

WordMatrix WordMatrix::of_columns(ConstFloats matrix, Runtime& runtime) {
  const auto block = [&](size_t row, size_t column, size_t rows, size_t columns) {
    return matrix.block(row, column, rows, columns);
  };
  return of_columns(matrix.rows, matrix.columns, block, runtime);
}

WordMatrix WordMatrix::of_columns(size_t depth, size_t count, BlockReader block, Runtime& runtime) {
  WordMatrix words(count, depth, runtime);
  runtime.pool.for_each_run(count, kVectors, [&](size_t first, size_t size) {
    for (size_t k = 0; k < depth; k += kDepth) {
      kernels_for(runtime.isa)
          .pack_columns(block(k, first, std::min(kDepth, depth - k), size),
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
    const WordKernels& kernels = kernels_for(runtime_.isa);
    const size_t bottom = std::min(top + kTaskVectors, count_);
    const size_t right = std::min(left + kTaskVectors, other.count_);
    alignas(kCacheLine) std::array<float, kTaskVectors * kTaskVectors> squares{};
    const auto square_at = [&](size_t row, size_t column) {
      return &squares[(row - top) * kTaskVectors + (column - left) * kVectors];
    };
    const auto first_column = [&](size_t row) { return only_upper ? std::max(left, row) : left; };
    for (size_t k = 0; k < depth_; k += kDepth) {
      for (size_t row = top; row < bottom; row += kVectors) {
        std::array<const WordPanel*, kTaskPanels> others{};
        size_t count = 0;
        for (size_t column = first_column(row); column < right; column += kVectors)
          others[count++] = &other.panels_[other.index_of(column, k)];
        kernels.add_dots(panels_[index_of(row, k)], {others.data(), count}, std::min(kDepth, depth_ - k),
                         square_at(row, first_column(row)));
      }
    }
    for (size_t row = top; row < bottom; row += kVectors) {
      for (size_t column = first_column(row); column < right; column += kVectors) {
        const size_t height = std::min(kVectors, bottom - row);
        const size_t width = std::min(kVectors, right - column);
        kernels.finish(square_at(row, column), addend.block(row, column, height, width),
                       y.block(row, column, height, width));
      }
    }
  });
}

LinearPtr word_linear(std::span<const CodedMatrix> matrices, Runtime& runtime) {
  size_t outputs = 0;
  for (const CodedMatrix& matrix : matrices) outputs += matrix.rows;
  return std::make_unique<WordLinear>(matrices, outputs, runtime);
}

}  // namespace bitfold
