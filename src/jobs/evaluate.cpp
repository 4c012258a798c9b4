#include "jobs/evaluate.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/core.h>

#include "bitfold/error.h"

namespace bitfold {
namespace {

// Logits for a whole batch would take 300 MB with a large vocabulary.
constexpr size_t kLogitRows = 128;

struct Score {
  double loss = 0;
  double reference_loss = 0;
  double kl = 0;
  double agreement = 0;

  void operator+=(const Score& other) {
    loss += other.loss;
    reference_loss += other.reference_loss;
    kl += other.kl;
    agreement += other.agreement;
  }
};

/// The softmax of one row of logits. `weights` is left holding the unnormalised probabilities.
struct Distribution {
  Distribution(std::span<const float> row, std::span<float> weights, const VectorKernels& kernels)
      : logits(row), best(kernels.largest(row)), total(kernels.exponentials(row, best, 1, weights.data())) {}

  double log_normaliser() const { return best + std::log(total); }
  double loss(Token token) const { return log_normaliser() - logits[token]; }
  ptrdiff_t favourite() const { return std::ranges::find(logits, best) - logits.begin(); }

  std::span<const float> logits;
  float best;
  double total;
};

Score score_token(std::span<const float> logits, std::span<const float> reference_logits, Token target,
                  const VectorKernels& kernels) {
  thread_local Buffer<float> buffer;
  const std::span<float> weights = buffer.scratch(logits.size());
  const Distribution model(logits, weights, kernels);
  if (reference_logits.empty()) return {.loss = model.loss(target)};

  const Distribution reference(reference_logits, weights, kernels);
  double gap = 0;
#pragma omp simd reduction(+ : gap)
  for (size_t i = 0; i < logits.size(); ++i) gap += double{weights[i]} * (reference_logits[i] - logits[i]);
  return {model.loss(target), reference.loss(target),
          gap / reference.total + model.log_normaliser() - reference.log_normaliser(),
          model.favourite() == reference.favourite() ? 1.0 : 0.0};
}

/// One model's progress through a window.
class Predictor {
 public:
  explicit Predictor(Decoder& decoder)
      : decoder_(decoder), head_(decoder.head()), sequence_(decoder.new_sequence()) {}

  void restart() { sequence_.set_length(0); }
  void read(std::span<const Token> tokens) {
    hidden_ = decoder_.forward(std::array{Decoder::Step{sequence_, tokens}});
  }

  /// For some of the tokens last read.
  ConstFloats logits(size_t first, size_t count) {
    logits_.reshape(count, head_.out_features());
    head_.apply(hidden_.slice_rows(first, count), logits_);
    return logits_;
  }

 private:
  Decoder& decoder_;
  const Linear& head_;
  Sequence sequence_;
  ConstFloats hidden_;
  Matrix logits_;
};

Score score_batch(Predictor& model, std::optional<Predictor>& reference, std::span<const Token> targets,
                  Runtime& runtime) {
  Score total;
  for (size_t first = 0; first < targets.size(); first += kLogitRows) {
    std::vector<Score> scores(std::min(kLogitRows, targets.size() - first));
    const ConstFloats logits = model.logits(first, scores.size());
    const ConstFloats reference_logits = reference ? reference->logits(first, scores.size()) : ConstFloats{};
    runtime.pool.for_each(scores.size(), [&](size_t i) {
      scores[i] = score_token(logits.row(i), reference_logits.row(i), targets[first + i],
                              vector_kernels(runtime.isa));
    });
    for (const Score& score : scores) total += score;
  }
  return total;
}

}  // namespace

Evaluation evaluate(Decoder& model, Decoder* reference, std::span<const Window> windows, Reporter& reporter) {
  Predictor predictor(model);
  std::optional<Predictor> reference_predictor;
  if (reference != nullptr) {
    reference_predictor.emplace(*reference);
    if (reference->vocabulary_size() != model.vocabulary_size()) {
      throw Error("--reference",
                  fmt::format("it has {} tokens, but the model has {}", reference->vocabulary_size(),
                              model.vocabulary_size()),
                  "use the model that this one was made from");
    }
  }

  size_t scored = 0;
  for (const Window& window : windows) scored += window.size() - 1;
  Progress progress(reporter, "evaluating", scored);
  Score total;
  for (const std::span<const Token> window : windows) {
    model.embedding().require_known(window);
    predictor.restart();
    if (reference_predictor) reference_predictor->restart();
    for (size_t first = 0; first + 1 < window.size(); first += Decoder::kBatchTokens) {
      const size_t count = std::min(Decoder::kBatchTokens, window.size() - 1 - first);
      predictor.read(window.subspan(first, count));
      if (reference_predictor) reference_predictor->read(window.subspan(first, count));
      total += score_batch(predictor, reference_predictor, window.subspan(first + 1, count), model.runtime());
      progress.advance(count);
    }
  }

  const auto mean = [&](double sum) { return sum / static_cast<double>(scored); };
  Evaluation evaluation{std::exp(mean(total.loss)), scored};
  if (reference != nullptr) {
    evaluation.comparison = {std::exp(mean(total.reference_loss)), std::max(0.0, mean(total.kl)),
                             mean(total.agreement)};
  }
  return evaluation;
}

}  // namespace bitfold
