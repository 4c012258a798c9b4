#include "jobs/evaluate.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/core.h>

#include "bitfold/error.h"
#include "containers/container.h"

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

/// Consecutive tokens of one window.
struct Passage {
  std::span<const Token> tokens;
  bool starts_window;
  /// How many tokens were scored before these.
  size_t position;
};

/// One model's progress through the windows.
class Reading {
 public:
  explicit Reading(Decoder& decoder) : decoder_(decoder), sequence_(decoder.new_sequence()) {}

  /// The final hidden states.
  ConstFloats read(const Passage& passage) {
    if (passage.starts_window) sequence_.rewind(0);
    return decoder_.forward(std::array{Decoder::Step{sequence_, passage.tokens}});
  }

 private:
  Decoder& decoder_;
  Sequence sequence_;
};

/// Scores hidden states, a few rows of logits at a time.
class Scorer {
 public:
  Scorer(const Decoder& model, const Decoder* reference)
      : runtime_(model.runtime()),
        head_(model.head()),
        reference_head_(reference != nullptr ? &reference->head() : nullptr) {
    if (reference == nullptr || reference->vocabulary_size() == model.vocabulary_size()) return;
    throw Error("--reference",
                fmt::format("it has {} tokens, but the model has {}", reference->vocabulary_size(),
                            model.vocabulary_size()),
                "use the model that this one was made from");
  }

  Score score(ConstFloats hidden, ConstFloats reference_hidden, std::span<const Token> targets) {
    Score total;
    for (size_t first = 0; first < targets.size(); first += kLogitRows) {
      std::vector<Score> scores(std::min(kLogitRows, targets.size() - first));
      const auto apply = [&](const Linear& head, ConstFloats states, Matrix& logits) {
        logits.reshape(scores.size(), head.out_features());
        head.apply(states.slice_rows(first, scores.size()), logits);
      };
      apply(head_, hidden, logits_);
      if (reference_head_ != nullptr) apply(*reference_head_, reference_hidden, reference_logits_);
      runtime_.pool.for_each(scores.size(), [&](size_t i) {
        scores[i] = score_token(logits_.row(i), reference_logits_.row(i), targets[first + i],
                                vector_kernels(runtime_.isa));
      });
      for (const Score& score : scores) total += score;
    }
    return total;
  }

 private:
  Runtime& runtime_;
  const Linear& head_;
  const Linear* reference_head_;
  Matrix logits_;
  Matrix reference_logits_;
};

/// `reference_states` sees the model's hidden states for each passage, and gives the reference's, if any.
Evaluation score_windows(Decoder& model, const Decoder* reference, std::span<const Window> windows,
                         Reporter& reporter,
                         FunctionRef<ConstFloats(const Passage&, ConstFloats hidden)> reference_states) {
  Scorer scorer(model, reference);
  Reading reading(model);
  size_t tokens = 0;
  for (const Window& window : windows) tokens += window.size() - 1;
  Progress progress(reporter, "evaluating", tokens);
  Score total;
  size_t position = 0;
  for (const std::span<const Token> window : windows) {
    model.embedding().require_known(window);
    for (size_t first = 0; first + 1 < window.size(); first += Decoder::kBatchTokens) {
      const size_t count = std::min(Decoder::kBatchTokens, window.size() - 1 - first);
      const Passage passage{window.subspan(first, count), first == 0, position};
      const ConstFloats hidden = reading.read(passage);
      total += scorer.score(hidden, reference_states(passage, hidden), window.subspan(first + 1, count));
      position += count;
      progress.advance(count);
    }
  }

  const auto mean = [&](double sum) { return sum / static_cast<double>(tokens); };
  Evaluation evaluation{std::exp(mean(total.loss)), tokens};
  if (reference != nullptr) {
    evaluation.comparison = {std::exp(mean(total.reference_loss)), std::max(0.0, mean(total.kl)),
                             mean(total.agreement)};
  }
  return evaluation;
}

}  // namespace

size_t ScoredText::context_for(const Decoder& model) const {
  constexpr size_t kUsualContext = 2048;
  return context.value_or(std::min(kUsualContext, model.context()));
}

std::vector<Window> ScoredText::windows(const Decoder& model, const fs::path& folder) const {
  model.require_context(context_for(model), "--context");
  return read_windows(file, Tokenizer(folder), context_for(model), max_tokens.value_or(SIZE_MAX));
}

void require_same_tokenizer(const fs::path& model, const fs::path& reference, const Window& sample) {
  if (!has_side_file(reference, "tokenizer.json")) return;
  const Tokenizer ours(model);
  const Tokenizer theirs(reference);
  bool same = ours.prefix() == theirs.prefix();
  const auto shared = static_cast<Token>(std::min(ours.vocabulary_size(), theirs.vocabulary_size()));
  for (Token token = 0; same && token < shared; ++token)
    same = ours.bytes_of(token) == theirs.bytes_of(token);

  // A GGUF has its own rules for cutting text, but both models are given the same ids.
  if (same && (!fs::is_directory(model) || !fs::is_directory(reference))) return;

  TextStream stream(ours, /*continues_text=*/true);
  std::string text;
  for (const Token token : sample) text += stream.push(token);
  if (same && ours.encode(text, Tokenizer::Specials::Omit) == theirs.encode(text, Tokenizer::Specials::Omit))
    return;
  throw Error(reference.string(), "its tokenizer is not the model's, so their predictions cannot be compared",
              "give --reference the model that this one was made from");
}

Evaluation evaluate(Decoder& model, Decoder* reference, std::span<const Window> windows, Reporter& reporter) {
  std::optional<Reading> reading;
  if (reference != nullptr) reading.emplace(*reference);
  return score_windows(model, reference, windows, reporter,
                       [&](const Passage& passage, ConstFloats /*hidden*/) {
                         return reading ? reading->read(passage) : ConstFloats{};
                       });
}

ReferenceOutputs::ReferenceOutputs(Decoder& reference, std::span<const Window> windows, fs::path file,
                                   Reporter& reporter)
    : reference_(reference), windows_(windows), file_(std::move(file)) {
  const File output(file_, File::Mode::Overwrite);
  own_ =
      score_windows(reference, nullptr, windows, reporter, [&](const Passage& passage, ConstFloats hidden) {
        for (size_t row = 0; row < hidden.rows; ++row) {
          const std::span<const std::byte> bytes = std::as_bytes(hidden.row(row));
          output.write_at((passage.position + row) * bytes.size(), bytes);
        }
        return ConstFloats{};
      });
}

Evaluation ReferenceOutputs::score(Decoder& model, Reporter& reporter) const {
  const MappedFile file(file_);
  const ConstFloats states{reinterpret_cast<const float*>(file.bytes().data()), own_.tokens,
                           reference_.spec().hidden};
  return score_windows(model, &reference_, windows_, reporter,
                       [&](const Passage& passage, ConstFloats /*hidden*/) {
                         file.release(file.bytes());  // or a long text would come to fill the memory
                         return states.slice_rows(passage.position, passage.tokens.size());
                       });
}

}  // namespace bitfold
