#include "quantize/moments.h"

#include <algorithm>

#include "backends/cpu/linear_algebra.h"
#include "quantize/rough_weights.h"

namespace bitfold {

void Moments::add(ConstFloats x, ConstFloats y) {
  const size_t most_waiting = runtime_.backend ? 4096 : 1024;
  if (x.rows > most_waiting) return add_now(x, y);
  if (waiting_tokens_ + x.rows > most_waiting) add_waiting();
  waiting_.reshape(most_waiting, x.columns + cross_.rows());
  for_each_row(x.rows, runtime_.pool, [&](size_t token) {
    const auto rest = std::ranges::copy(x.row(token), waiting_.row(waiting_tokens_ + token).begin()).out;
    if (cross_.rows() > 0) std::ranges::copy(y.row(token), rest);
  });
  waiting_tokens_ += x.rows;
}

void Moments::add_now(ConstFloats x, ConstFloats y) {
  if (!multiplies_words(runtime_)) {
    add_gram(x, 1, gram_, runtime_);
    if (cross_.rows() > 0) add_product(transposed(y, runtime_.pool), x, 1, cross_, runtime_);
    return;
  }
  const WordMatrix inputs = WordMatrix::of_columns(x, runtime_);
  inputs.add_gram(gram_);
  if (cross_.rows() > 0) WordMatrix::of_columns(y, runtime_).multiply(inputs, cross_, cross_);
}

void Moments::add_waiting() {
  const ConstFloats tokens = waiting_.view().slice_rows(0, std::exchange(waiting_tokens_, 0));
  add_now(tokens.slice_columns(0, gram_.rows()), tokens.slice_columns(gram_.rows(), cross_.rows()));
}

void Moments::flush() {
  if (waiting_tokens_ > 0) add_waiting();
  waiting_ = {};
}

InputStatistics statistics_of(ConstFloats x, Runtime& runtime) {
  Moments moments(x.columns, 0, runtime);
  moments.add(x);
  InputStatistics statistics{.tokens = x.rows,
                             .hessian = hessian_of(std::move(moments.gram()), x.rows, runtime.pool)};
  for (size_t i = 0; i < x.columns; ++i) statistics.mean_squares.push_back(statistics.hessian.row(i)[i]);
  return statistics;
}

Matrix hessian_of(Matrix gram, size_t tokens, ThreadPool& pool) {
  mirror_upper(gram, pool);
  for_each_row(gram.rows(), pool, [&](size_t row) {
    for (float& value : gram.row(row)) value /= static_cast<float>(tokens);
  });
  return gram;
}

}  // namespace bitfold
