#include "model/head_screen.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "backends/cpu/kernels/float_kernels.h"
#include "backends/cpu/kernels/panel.h"
#include "backends/cpu/kernels/vector_kernels.h"

namespace bitfold {
namespace {

/// So many rows of a head stay in the L2 cache while a batch is scored against them.
constexpr size_t kRowsAtOnce = 32;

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

/// Scores one state's tokens with the highest ceilings. Returns a logit that `best` of them reach.
float score_favourites(const Tensor& head, ConstFloats hidden, std::span<const float> ceilings, size_t best,
                       Floats logits, Runtime& runtime) {
  const std::vector<size_t> favourites = indices_of_largest(ceilings, 32 + 2 * best, runtime.isa);
  std::vector<float> scores(favourites.size());
  runtime.pool.for_each(favourites.size(), [&](size_t i) {
    score(head, favourites[i], hidden, logits.slice_columns(favourites[i], 1), runtime.isa);
    scores[i] = logits.row(0)[favourites[i]];
  });
  const std::vector<size_t> winners = indices_of_largest(scores, best, runtime.isa);
  float bar = winners.size() < best ? -INFINITY : INFINITY;
  for (const size_t winner : winners) bar = std::min(bar, scores[winner]);
  return bar;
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
  return best > 0 && best < vocabulary_size && 4096 + 128 * best <= vocabulary_size;
}

HeadScreen::HeadScreen(Tensor head, Runtime& runtime)
    : head_(std::move(head)), runtime_(runtime), rough_head_(head_, runtime) {}

void HeadScreen::best_logits(ConstFloats hidden, size_t best, Floats logits) {
  ceilings_.reshape(hidden.rows, logits.columns);
  rough_head_.ceilings(hidden, ceilings_);

  // With several rows, each thread takes whole ones. With one, the threads share its favourites.
  std::vector<float> bars(hidden.rows);
  runtime_.pool.for_each(hidden.rows, [&](size_t row) {
    std::ranges::fill(logits.row(row), -INFINITY);
    bars[row] = score_favourites(head_, hidden.slice_rows(row, 1), ceilings_.row(row), best,
                                 logits.slice_rows(row, 1), runtime_);
  });

  // The batch takes a run of tokens together, so at worst the head is read once.
  runtime_.pool.for_each_run(logits.columns, 8 * kRowsAtOnce, [&](size_t first, size_t count) {
    for (size_t row = 0; row < hidden.rows; ++row) {
      const std::span<const float> ceilings = ceilings_.row(row);
      if (vector_kernels(runtime_.isa).largest(ceilings.subspan(first, count)) < bars[row]) continue;
      for (size_t token = first; token < first + count; ++token) {
        if (ceilings[token] < bars[row] || logits.row(row)[token] > -INFINITY) continue;
        score(head_, token, hidden.slice_rows(row, 1), logits.block(row, token, 1, 1), runtime_.isa);
      }
    }
  });
}

}  // namespace bitfold
