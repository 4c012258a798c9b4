// With the columns' moments taken out, a token's row z is its copy q plus an error e, and a state u is what
// the product multiplies plus an error d. The rough logit is then off by e.u + q.d, which by Cauchy and
// Schwarz is at most
//
//   |e| |u| + |q| |d|  <=  max(|e|, |q| / k) * (|u| + k |d|)  =  the token's radius * the state's reach.
//
// Real errors are far smaller, but nothing tighter holds for every state. That is why the copy has six bits:
// with five, a quarter of SmolLM2's tokens could still be in the top fifty, and with four, three quarters.
#include "model/rough_head.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "backends/cpu/kernels/vector_kernels.h"
#include "backends/cpu/products/grouped_linear.h"
#include "base/float16.h"

namespace bitfold {
namespace {

constexpr size_t kBits = 6;
/// A power of two, so that a shift is as exact as its step.
constexpr int kZeroCode = 1 << (kBits - 1);
constexpr int kLargestLevel = kZeroCode - 1;
/// The k above. Any value is sound, and the tightest is the usual |q| / |e|.
constexpr float kCopyOverError = 32;

/// From a sample of the rows. They affect only how close the copy is.
void estimate_moments(const Tensor& head, std::span<float> means, std::span<float> deviations) {
  constexpr size_t kSampledRows = 1024;
  std::vector<float> row(head.columns());
  for (size_t sample = 0; sample < kSampledRows; ++sample) {
    head.read_rows(sample * head.rows() / kSampledRows, row);
    for (size_t i = 0; i < row.size(); ++i) {
      means[i] += row[i] / kSampledRows;
      deviations[i] += row[i] * row[i] / kSampledRows;
    }
  }
  for (size_t i = 0; i < row.size(); ++i) deviations[i] = std::max(deviations[i] - means[i] * means[i], 0.0F);
  // A column that is flat in the sample need not be flat everywhere.
  const float floor =
      1e-3F * std::reduce(deviations.begin(), deviations.end()) / static_cast<float>(row.size());
  for (float& variance : deviations) variance = std::sqrt(variance + floor + 1e-30F);
}

template <class Left, class Right>
double dot(const Left& left, const Right& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0, std::plus{},
                            std::multiplies<double>{});
}

/// `values` is about `step * levels`. Both live until this thread's next row.
struct RoundedRow {
  std::span<const float> values;
  std::span<const int16_t> levels;
  float step;
};

class RowRounder {
 public:
  RowRounder(const Tensor& head, std::span<const float> means, std::span<const float> deviations, Isa isa)
      : head_(head), means_(means), factors_(means.size()), kernels_(vector_kernels(isa)) {
    std::ranges::transform(deviations, factors_.begin(), [](float deviation) { return 1 / deviation; });
    std::vector<float> scaled_means(means.size());
    std::ranges::transform(means, factors_, scaled_means.begin(), std::multiplies{});
    mean_length_ = static_cast<float>(std::sqrt(dot(scaled_means, scaled_means)));
  }

  RoundedRow round(size_t row) const {
    thread_local Buffer<float> value_buffer;
    thread_local Buffer<int16_t> level_buffer;
    const std::span<float> values = value_buffer.scratch(means_.size());
    const std::span<int16_t> levels = level_buffer.scratch(means_.size());
    kernels_.widen(head_.dtype, head_.row_data(row), values);
    const float* means = means_.data();
    const float* factors = factors_.data();
#pragma omp simd
    for (size_t i = 0; i < values.size(); ++i) values[i] = (values[i] - means[i]) * factors[i];
    const Magnitudes magnitudes = kernels_.magnitudes(values);
    if (!std::isfinite(magnitudes.total)) {
      head_.fail("has a NaN or an infinity", "download or save the model again");
    }
    const auto step =
        static_cast<float>(BFloat16::from(std::max(magnitudes.largest / kLargestLevel, 1e-20F)));
    kernels_.round_scaled(values, 1 / step, kLargestLevel, levels.data());
    return {values, levels, step};
  }

  float radius(const RoundedRow& row) const {
    const float* values = row.values.data();
    const int16_t* levels = row.levels.data();
    const float factor = 1 / row.step;
    float error_squares = 0;
    float level_squares = 0;
#pragma omp simd reduction(+ : error_squares, level_squares)
    for (size_t i = 0; i < row.values.size(); ++i) {
      const float level = levels[i];
      const float error = values[i] * factor - level;
      error_squares += error * error;
      level_squares += level * level;
    }
    // Float32 rounds too: in the true logit, in the rough one, and here. No sum has more terms in a lane than
    // a quarter of the columns, and together the terms' factors are no longer than `longest`.
    const auto columns = static_cast<float>(row.values.size());
    const float roundoff = (columns / 4 + 32) * std::numeric_limits<float>::epsilon() / 2;
    const float longest = 4 * kZeroCode * row.step * std::sqrt(columns) + 2 * mean_length_;
    return row.step * std::max(std::sqrt(error_squares), std::sqrt(level_squares) / kCopyOverError) +
           roundoff * longest;
  }

 private:
  const Tensor& head_;
  std::span<const float> means_;
  std::vector<float> factors_;
  float mean_length_;
  const VectorKernels& kernels_;
};

float reach_of(std::span<const float> state, Isa isa) {
  std::vector<float> errors = as_rounded(state, isa);
  std::ranges::transform(errors, state, errors.begin(), std::minus{});
  return static_cast<float>(std::sqrt(dot(state, state)) + kCopyOverError * std::sqrt(dot(errors, errors)));
}

}  // namespace

RoughHead::RoughHead(const Tensor& head, Runtime& runtime)
    : runtime_(runtime), means_(head.columns()), deviations_(head.columns()), radii_(head.rows()) {
  estimate_moments(head, means_, deviations_);
  const RowRounder rounder(head, means_, deviations_, runtime.isa);
  const auto read_row = [&](size_t token, const GroupedMatrix::Row& target) {
    const RoundedRow row = rounder.round(token);
    radii_[token] = rounder.radius(row);
    target.scales[0] = row.step;
    target.shifts[0] = row.step * kZeroCode;
    const int16_t* levels = row.levels.data();
    uint8_t* codes = target.codes.data();
#pragma omp simd
    for (size_t i = 0; i < row.levels.size(); ++i) codes[i] = static_cast<uint8_t>(levels[i] + kZeroCode);
  };
  std::vector<GroupedMatrix> copy;
  copy.emplace_back(GroupedMatrix::Layout{head.rows(), head.columns(), head.columns(), kBits, DType::BF16},
                    read_row, std::vector<float>{}, runtime);
  copy_ = grouped_linear(std::move(copy), runtime);
}

void RoughHead::ceilings(ConstFloats hidden, Floats ceilings) {
  scaled_hidden_.reshape(hidden.rows, hidden.columns);
  rough_logits_.reshape(hidden.rows, copy_->out_features());
  for (size_t row = 0; row < hidden.rows; ++row) {
    std::ranges::transform(hidden.row(row), deviations_, scaled_hidden_.row(row).begin(), std::multiplies{});
  }
  copy_->apply(scaled_hidden_, rough_logits_);

  runtime_.pool.for_each(hidden.rows, [&](size_t row) {
    const auto mean_logit = static_cast<float>(dot(hidden.row(row), means_));
    const float reach = reach_of(scaled_hidden_.row(row), runtime_.isa);
    const float* rough = rough_logits_.row(row).data();
    const float* radii = radii_.data();
    float* target = ceilings.row(row).data();
#pragma omp simd
    for (size_t token = 0; token < ceilings.columns; ++token) {
      const float ceiling = rough[token] + radii[token] * reach + mean_logit;
      target[token] = std::isfinite(ceiling) ? ceiling : INFINITY;  // a sum that overflowed rules nothing out
    }
  });
}

}  // namespace bitfold
