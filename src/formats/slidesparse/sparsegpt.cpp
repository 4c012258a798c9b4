#include "formats/slidesparse/sparsegpt.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "backends/cpu/linear_algebra.h"
#include "formats/bitnet/ternary.h"
#include "weights/codes.h"

namespace bitfold::slidesparse {
namespace {

constexpr float kDamping = 0.1F;
/// Errors reach the rest of their block at once, and later blocks in one product.
constexpr size_t kBlockColumns = 64;

/// Chooses what to remove from one group, given that the columns before it are settled.
class GroupPruner {
 public:
  /// `upper` is the group's diagonal block of the factor. A short last group may need fewer than two zeros.
  GroupPruner(ConstFloats upper, size_t zeros) : size_(upper.rows), inverse_(size_ * size_) {
    for (size_t k = 0; k < size_; ++k) {
      for (size_t a = k; a < size_; ++a) {
        for (size_t b = k; b < size_; ++b) {
          inverse_[a * size_ + b] += double{upper.row(k)[a]} * upper.row(k)[b];
        }
      }
    }
    for (size_t a = 0; a < size_; ++a) {
      if (zeros == 1) choices_.push_back({a, a, 1 / inverse(a, a), 0, 0});
      for (size_t b = a + 1; b < size_ && zeros == 2; ++b) {
        const double determinant = inverse(a, a) * inverse(b, b) - inverse(a, b) * inverse(a, b);
        choices_.push_back(
            {a, b, inverse(b, b) / determinant, -inverse(a, b) / determinant, inverse(a, a) / determinant});
      }
    }
  }

  /// Makes the cheapest choice, and moves the other weights to where they best make up for it.
  void prune(std::span<float> weights) const {
    if (choices_.empty()) return;
    const Choice* best = choices_.data();
    double least = std::numeric_limits<double>::infinity();
    for (const Choice& choice : choices_) {
      const double a = weights[choice.a];
      const double b = weights[choice.b];
      const double cost = choice.aa * a * a + 2 * choice.ab * a * b + choice.bb * b * b;
      if (cost < least) std::tie(best, least) = std::pair(&choice, cost);
    }
    const double pull_a = best->aa * weights[best->a] + best->ab * weights[best->b];
    const double pull_b = best->ab * weights[best->a] + best->bb * weights[best->b];
    for (size_t i = 0; i < size_; ++i) {
      weights[i] -= static_cast<float>(inverse(best->a, i) * pull_a + inverse(best->b, i) * pull_b);
    }
    weights[best->a] = weights[best->b] = 0;
  }

 private:
  /// Removing weights a and b costs the quadratic form with these three coefficients.
  struct Choice {
    size_t a, b;
    double aa, ab, bb;
  };

  double inverse(size_t a, size_t b) const { return inverse_[a * size_ + b]; }

  size_t size_;
  /// Of the Hessian of the columns that are still free, within the group.
  std::vector<double> inverse_;
  std::vector<Choice> choices_;
};

}  // namespace

SparseGpt::SparseGpt(Settings settings, const InputStatistics& statistics, Runtime& runtime)
    : settings_(std::move(settings)),
      runtime_(runtime),
      factor_(factor_with_relative_damping(statistics.hessian, statistics.tokens, kDamping, runtime)) {}

void SparseGpt::prune(Floats rows) const {
  const size_t block_columns = round_up(kBlockColumns, settings_.pattern.group_size);
  Matrix errors;
  for (size_t first = 0; first < rows.columns; first += block_columns) {
    const size_t width = std::min(block_columns, rows.columns - first);
    errors.reshape(rows.rows, width);
    prune_block(first, rows.slice_columns(first, width), errors);
    const size_t next = first + width;
    if (next == rows.columns) break;
    add_product(errors,
                factor_.upper.view().slice_rows(first, width).slice_columns(next, rows.columns - next), -1,
                rows.slice_columns(next, rows.columns - next), runtime_);
  }
}

void SparseGpt::prune_block(size_t first_column, Floats block, Floats errors) const {
  const size_t group_size = settings_.pattern.group_size;
  const ConstFloats upper =
      factor_.upper.view().slice_rows(first_column, block.columns).slice_columns(first_column, block.columns);
  for (size_t first = 0; first < block.columns; first += group_size) {
    const size_t size = std::min(group_size, block.columns - first);
    const GroupPruner pruner(upper.slice_rows(first, size).slice_columns(first, size),
                             kZeros - std::min(kZeros, group_size - size));
    std::vector<float> codes(size);
    for (size_t row = 0; row < block.rows; ++row) {
      float* weights = block.row(row).data();
      std::copy_n(weights + first, size, codes.begin());
      pruner.prune(codes);
      round(codes);
      for (size_t column = first; column < first + size; ++column) {
        const float* feedback = upper.row(column).data();
        const float error = (weights[column] - codes[column - first]) / feedback[column];
        errors.row(row)[column] = error;
        weights[column] = codes[column - first];
#pragma omp simd
        for (size_t later = column + 1; later < block.columns; ++later) {
          weights[later] -= error * feedback[later];
        }
      }
    }
  }
}

void SparseGpt::round(std::span<float> values) const {
  settings_.ternary ? bitnet::ternarize(values, 1) : round_to_codes(*settings_.dtype, values);
}

}  // namespace bitfold::slidesparse
