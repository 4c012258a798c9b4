#include "model/head_screen.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "kernels/float_kernels.h"
#include "kernels/grouped_linear.h"
#include "kernels/panel.h"
#include "kernels/vector_kernels.h"

namespace bitfold {
namespace {

constexpr int kLargestCode = 7;
/// So many rows of a head stay in the L2 cache while a batch is scored against them.
constexpr size_t kRowsAtOnce = 32;

constexpr size_t shortlist_size(size_t best) { return 256 + 8 * best; }

// A real head's columns have large means, which move every logit alike, and very different spreads. Four bits
// go much further once both are taken out.
struct ColumnMoments {
  explicit ColumnMoments(const Tensor& head) : means(head.columns()), deviations(head.columns()) {
    constexpr size_t kSampledRows = 1024;
    std::vector<float> row(head.columns());
    for (size_t sample = 0; sample < kSampledRows; ++sample) {
      head.read_rows(sample * head.rows() / kSampledRows, row);
      for (size_t i = 0; i < row.size(); ++i) {
        means[i] += row[i] / kSampledRows;
        deviations[i] += row[i] * row[i] / kSampledRows;
      }
    }
    for (size_t i = 0; i < row.size(); ++i) {
      deviations[i] = std::max(deviations[i] - means[i] * means[i], 0.0F);
    }
    // A column that is flat in the sample need not be flat everywhere.
    const float floor =
        1e-3F * std::reduce(deviations.begin(), deviations.end()) / static_cast<float>(row.size());
    for (float& variance : deviations) variance = std::sqrt(variance + floor + 1e-30F);
  }

  std::vector<float> means;
  std::vector<float> deviations;
};

LinearPtr rough_copy(const Tensor& head, const ColumnMoments& moments, Runtime& runtime) {
  const VectorKernels& kernels = vector_kernels(runtime.isa);
  std::vector<float> inverse_deviations = moments.deviations;
  for (float& value : inverse_deviations) value = 1 / value;
  const auto read_row = [&](size_t row, const GroupedMatrix::Row& target) {
    const std::span<uint8_t> codes = target.codes;
    thread_local Buffer<float> value_buffer;
    thread_local Buffer<int16_t> level_buffer;
    const std::span<float> values = value_buffer.scratch(codes.size());
    const std::span<int16_t> levels = level_buffer.scratch(codes.size());
    kernels.widen(head.dtype, head.row_data(row), values);
    const float* means = moments.means.data();
    const float* factors = inverse_deviations.data();
#pragma omp simd
    for (size_t i = 0; i < values.size(); ++i) values[i] = (values[i] - means[i]) * factors[i];
    const Magnitudes magnitudes = kernels.magnitudes(values);
    if (!std::isfinite(magnitudes.total)) {
      head.fail("has a NaN or an infinity", "download or save the model again");
    }
    target.scales[0] = magnitudes.largest / kLargestCode;
    target.shifts[0] = target.scales[0] * kLargestCode;
    kernels.round_scaled(values, 1 / target.scales[0], kLargestCode, levels.data());
#pragma omp simd
    for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<uint8_t>(levels[i] + kLargestCode);
  };
  std::vector<GroupedMatrix> matrices;
  matrices.emplace_back(GroupedMatrix::Layout{head.rows(), head.columns(), head.columns(), 4}, read_row,
                        std::vector<float>{}, runtime);
  return grouped_linear(std::move(matrices), runtime);
}

/// The true logits of up to `kRowsAtOnce` tokens from `first` on, by the product for a few inputs.
void score(const Tensor& head, size_t first, ConstFloats hidden, Floats logits, Isa isa) {
  static constexpr float kNoBias[kRowsAtOnce]{};
  const DenseRows stored{head.row_data(first), head.dtype, logits.columns, hidden.columns};
  for (size_t row = 0; row < hidden.rows; row += kStreamingTokens) {
    const size_t count = std::min(kStreamingTokens, hidden.rows - row);
    float_kernels(isa).multiply(stored, kNoBias, hidden.slice_rows(row, count), logits.slice_rows(row, count),
                                nullptr);
  }
}

}  // namespace

void dense_logits(const Tensor& head, ConstFloats hidden, Floats logits, Runtime& runtime) {
  runtime.pool.for_each_run(logits.columns, kRowsAtOnce, [&](size_t first, size_t count) {
    score(head, first, hidden, logits.slice_columns(first, count), runtime.isa);
  });
}

std::vector<size_t> indices_of_largest(std::span<const float> values, size_t count, Isa isa) {
  constexpr size_t kRun = 32;  // once the threshold has risen, nearly every run is passed over whole
  std::vector<size_t> kept;
  if (count == 0) return kept;
  float threshold = -INFINITY;
  const auto prune = [&] {
    const auto last = kept.begin() + static_cast<ptrdiff_t>(count - 1);
    std::ranges::nth_element(kept, last, std::greater{}, [&](size_t index) { return values[index]; });
    threshold = values[*last];
    kept.resize(count);
  };
  for (size_t first = 0; first < values.size(); first += kRun) {
    const std::span<const float> run = values.subspan(first, std::min(kRun, values.size() - first));
    if (vector_kernels(isa).largest(run) <= threshold) continue;
    for (size_t i = 0; i < run.size(); ++i) {
      if (run[i] > threshold) kept.push_back(first + i);
    }
    if (kept.size() >= 2 * count) prune();
  }
  if (kept.size() > count) prune();
  return kept;
}

bool HeadScreen::suits(size_t vocabulary_size, size_t best) {
  return best > 0 && best < vocabulary_size && 16 * shortlist_size(best) <= vocabulary_size;
}

HeadScreen::HeadScreen(Tensor head, Runtime& runtime) : head_(std::move(head)), runtime_(runtime) {
  ColumnMoments moments(head_);
  rough_head_ = rough_copy(head_, moments, runtime);
  column_deviations_ = std::move(moments.deviations);
}

void HeadScreen::best_logits(ConstFloats hidden, size_t best, Floats logits) {
  scaled_hidden_.reshape(hidden.rows, head_.columns());
  rough_logits_.reshape(hidden.rows, head_.rows());
  for (size_t row = 0; row < hidden.rows; ++row) {
    std::ranges::transform(hidden.row(row), column_deviations_, scaled_hidden_.row(row).begin(),
                           std::multiplies{});
  }
  rough_head_->apply(scaled_hidden_, rough_logits_);

  // With several rows, each thread takes whole ones. With one, the threads share its shortlist.
  runtime_.pool.for_each(hidden.rows, [&](size_t row) {
    const std::vector<size_t> shortlist =
        indices_of_largest(rough_logits_.row(row).first(logits.columns), shortlist_size(best), runtime_.isa);
    std::ranges::fill(logits.row(row), -INFINITY);
    runtime_.pool.for_each(shortlist.size(), [&](size_t i) {
      score(head_, shortlist[i], hidden.slice_rows(row, 1), logits.block(row, shortlist[i], 1, 1),
            runtime_.isa);
    });
  });
}

}  // namespace bitfold
