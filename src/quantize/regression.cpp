#include "quantize/regression.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/linear_algebra.h"
#include "quantize/hessian.h"

namespace bitfold {
namespace {

/// How much of the least-squares correction is taken. The whole of it fits the text too closely.
constexpr float kCorrectedShare = 0.5F;
constexpr float kLeastDamping = 0.02F;

}  // namespace

void Regression::observe(ConstFloats x, ConstFloats missing, Runtime& runtime) {
  tokens_ += x.rows;
  add_gram(x, 1, gram_, runtime);
  add_product(transposed(missing), x, 1, cross_, runtime);
}

void Regression::operator+=(const Regression& other) {
  tokens_ += other.tokens_;
  add_rows(other.gram_, 1, gram_);
  add_rows(other.cross_, 1, cross_);
}

void Regression::broadcast(Communicator& ranks, size_t root) {
  ranks.broadcast(std::as_writable_bytes(std::span(&tokens_, 1)), root);
  ranks.broadcast(std::as_writable_bytes(gram_.values()), root);
  ranks.broadcast(std::as_writable_bytes(cross_.values()), root);
}

Matrix Regression::hessian() && {
  mirror_upper(gram_);
  for (float& value : gram_.values()) value /= static_cast<float>(tokens_);
  return std::move(gram_);
}

Regression::Solution Regression::solve(Runtime& runtime) && {
  const Matrix cross = std::move(cross_);
  InputStatistics statistics{.tokens = tokens_};
  statistics.hessian = std::move(*this).hessian();
  std::vector<uint32_t> order(cross.columns());
  std::iota(order.begin(), order.end(), 0);
  for (const uint32_t i : order) statistics.mean_squares.push_back(statistics.hessian.row(i)[i]);

  // The fewer tokens there are to each input, the more of the fit is noise.
  const auto tokens = static_cast<float>(statistics.tokens);
  const float damping = std::min(kLeastDamping + static_cast<float>(order.size()) / tokens, 1.0F);
  const Matrix upper =
      factor_with_relative_damping(statistics.hessian, statistics.tokens, damping, order, runtime).upper;
  Matrix half(cross.rows(), cross.columns());
  Matrix map(cross.rows(), cross.columns());
  add_product(cross, transposed(upper), kCorrectedShare / tokens, half, runtime);
  add_product(half, upper, 1, map, runtime);
  return {std::move(statistics), std::move(map)};
}

}  // namespace bitfold
