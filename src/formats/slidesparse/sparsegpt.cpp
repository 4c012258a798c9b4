#include "formats/slidesparse/sparsegpt.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "formats/bitnet/ternary.h"
#include "weights/codes.h"

namespace bitfold::slidesparse {
namespace {

constexpr float kDamping = 0.1F;

/// Chooses what to remove from one group, given that the columns before it are settled.
class GroupPruner {
 public:
  /// A short last group may need fewer than two zeros.
  GroupPruner(const Cell& group, size_t zeros) : size_(group.columns), inverse_(group.covariance) {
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
  std::span<const double> inverse_;
  std::vector<Choice> choices_;
};

class SparseStrip final : public Grid::Strip {
 public:
  SparseStrip(const Settings& settings, Floats codes)
      : settings_(settings), codes_(codes), tried_(codes.rows, codes.columns) {}

  void round(size_t /*trial*/, const Cell& cell, Floats values) override {
    const GroupPruner pruner(cell, kZeros - std::min(kZeros, settings_.pattern.group_size - cell.columns));
    for (size_t row = 0; row < codes_.rows; ++row) {
      const std::span<float> group = tried_.row(row).subspan(cell.first_column, cell.columns);
      for (size_t i = 0; i < group.size(); ++i) group[i] = values.row(i)[row];
      pruner.prune(group);
      settings_.ternary ? bitnet::ternarize(group, 1) : round_to_codes(*settings_.dtype, group);
      for (size_t i = 0; i < group.size(); ++i) values.row(i)[row] -= group[i];
    }
  }

  void keep(size_t /*trial*/, size_t row) override {
    std::ranges::copy(tried_.row(row), codes_.row(row).begin());
  }

 private:
  const Settings& settings_;
  Floats codes_;
  Matrix tried_;
};

/// Groups of codes with two zeros each. The rows have been scaled already.
class SparseGrid final : public Grid {
 public:
  SparseGrid(const Settings& settings, Floats codes) : settings_(settings), codes_(codes) {}

  std::unique_ptr<Strip> fit(size_t first_row, ConstFloats rows, std::span<const float> /*costs*/) override {
    return std::make_unique<SparseStrip>(settings_, codes_.slice_rows(first_row, rows.rows));
  }

 private:
  const Settings& settings_;
  Floats codes_;
};

}  // namespace

SparseGpt::SparseGpt(const Settings& settings, const InputStatistics& statistics, Runtime& runtime)
    : settings_(settings),
      feedback_(statistics.hessian, statistics.tokens, kDamping, {.columns = settings.pattern.group_size},
                runtime, statistics.held_out_hessian) {}

void SparseGpt::prune(Floats rows) const {
  SparseGrid grid(settings_, rows);
  feedback_.sweep(rows, grid);
}

}  // namespace bitfold::slidesparse
