// Measures what screening the head costs in quality, over the positions of a real text.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>
#include <numeric>

#include <fmt/core.h>

#include "jobs/corpus.h"
#include "jobs/stored_weights.h"
#include "model/decoder.h"

namespace bitfold {
namespace {

constexpr size_t kContext = 2048;
constexpr size_t kTokens = 8192;
constexpr size_t kTopK = 50;

std::vector<double> top_k_probabilities(const std::vector<float>& logits) {
  std::vector<float> best(kTopK);
  std::ranges::partial_sort_copy(logits, best, std::greater{});
  std::vector<double> weights(logits.size());
  std::ranges::transform(logits, weights.begin(), [&](float logit) {
    return logit < best.back() ? 0 : std::exp(logit - best.front());
  });
  const double total = std::reduce(weights.begin(), weights.end());
  for (double& weight : weights) weight /= total;
  return weights;
}

double total_variation(const std::vector<double>& p, const std::vector<double>& q) {
  return std::transform_reduce(p.begin(), p.end(), q.begin(), 0.0, std::plus{},
                               [](double a, double b) { return std::abs(a - b); }) /
         2;
}

void check_screen(const fs::path& model, const fs::path& text) {
  Runtime runtime;
  Decoder decoder(StoredWeights(model, runtime));
  std::vector<float> whole(decoder.vocabulary_size());
  std::vector<float> screened(whole.size());
  size_t positions = 0;
  size_t agreements = 0;
  double distance = 0;
  const auto compare = [&](size_t /*first*/, ConstFloats hidden) {
    for (size_t i = 0; i < hidden.rows; ++i, ++positions) {
      decoder.best_logits(hidden.slice_rows(i, 1), 0, whole);
      decoder.best_logits(hidden.slice_rows(i, 1), 1, screened);
      agreements += std::ranges::max(screened) == std::ranges::max(whole) ? 1 : 0;
      decoder.best_logits(hidden.slice_rows(i, 1), kTopK, screened);
      distance += total_variation(top_k_probabilities(whole), top_k_probabilities(screened));
    }
  };
  for (const Window& window : read_windows(text, Tokenizer(model), kContext, kTokens)) {
    Sequence sequence = decoder.new_sequence();
    decoder.forward(sequence, window, compare);
  }
  fmt::print("the same greedy token at {} of {} positions\n", agreements, positions);
  fmt::print("mean total-variation distance with top-k {}: {:.2e}\n", kTopK,
             distance / static_cast<double>(positions));
}

}  // namespace
}  // namespace bitfold

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::fputs("usage: bitfold-check-screen MODEL_FOLDER TEXT_FILE\n", stderr);
    return 2;
  }
  bitfold::check_screen(argv[1], argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bitfold-check-screen: %s\n", error.what());
  return 1;
}
