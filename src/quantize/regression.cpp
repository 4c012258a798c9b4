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

void Regression::observe(ConstFloats x, ConstFloats missing) {
  tokens_ += x.rows;
  sums_.add(x, missing);
}

void Regression::add(Regression& other) {
  tokens_ += other.tokens_;
  add_rows(other.sums_.gram(), 1, sums_.gram(), runtime_.pool);
  add_rows(other.sums_.cross(), 1, sums_.cross(), runtime_.pool);
}

void Regression::broadcast(Communicator& ranks, size_t root) {
  ranks.broadcast(std::as_writable_bytes(std::span(&tokens_, 1)), root);
  ranks.broadcast(std::as_writable_bytes(sums_.gram().values()), root);
  ranks.broadcast(std::as_writable_bytes(sums_.cross().values()), root);
}

Matrix Regression::hessian() && { return hessian_of(std::move(sums_.gram()), tokens_, runtime_.pool); }

Regression::Solution Regression::solve() && {
  const Matrix cross = std::move(sums_.cross());
  InputStatistics statistics{.tokens = tokens_};
  statistics.hessian = std::move(*this).hessian();
  std::vector<uint32_t> order(cross.columns());
  std::iota(order.begin(), order.end(), 0);
  for (const uint32_t i : order) statistics.mean_squares.push_back(statistics.hessian.row(i)[i]);

  // The fewer tokens there are to each input, the more of the fit is noise.
  const auto tokens = static_cast<float>(statistics.tokens);
  const float scarcity = static_cast<float>(order.size()) / tokens;
  const float damping = std::min(kLeastDamping + scarcity + 8 * scarcity * scarcity, 1.0F);
  const Matrix upper =
      factor_with_relative_damping(statistics.hessian, statistics.tokens, damping, order, runtime_).upper;
  Matrix half(cross.rows(), cross.columns());
  Matrix map(cross.rows(), cross.columns());
  add_product(cross, transposed(upper, runtime_.pool), kCorrectedShare / tokens, half, runtime_);
  add_product(half, upper, 1, map, runtime_);
  return {std::move(statistics), std::move(map)};
}

}  // namespace bitfold
