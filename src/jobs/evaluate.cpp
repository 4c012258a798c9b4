#include "jobs/evaluate.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/core.h>

#include "bitfold/error.h"
#include "containers/container.h"
#include "jobs/corpus/passages.h"
#include "model/score.h"

namespace bitfold {
namespace {

// Logits for a whole batch would take 300 MB with a large vocabulary.
constexpr size_t kLogitRows = 128;

/// Consecutive tokens of one window.
struct Passage {
  std::span<const Token> tokens;
  bool starts_window;
  size_t window_length;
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
    sequence_.expect(passage.window_length);
    return decoder_.forward(std::array{Decoder::Step{sequence_, passage.tokens}});
  }

 private:
  Decoder& decoder_;
  Sequence sequence_;
};

/// Scores hidden states, a few rows of logits at a time.
class Scorer {
 public:
  Scorer(const Decoder& model, const Decoder* reference) : runtime_(model.runtime()) {
    if (!model.has_head() || (reference != nullptr && !reference->has_head())) {
      if (reference == nullptr || reference->spec().hidden == model.spec().hidden) return;
      throw Error("--reference", "its hidden states have another width than the model's",
                  "use the model that this one was made from");
    }
    head_ = &model.head();
    if (reference != nullptr) reference_head_ = &reference->head();
    if (reference == nullptr || reference->vocabulary_size() == model.vocabulary_size()) return;
    throw Error("--reference",
                fmt::format("it has {} tokens, but the model has {}", reference->vocabulary_size(),
                            model.vocabulary_size()),
                "use the model that this one was made from");
  }

  bool scores_logits() const { return head_ != nullptr; }

  TokenScore score(ConstFloats hidden, ConstFloats reference_hidden, std::span<const Token> targets) {
    TokenScore total;
    if (!scores_logits()) {
      for (size_t row = 0; row < reference_hidden.rows; ++row)
        total += score_state(hidden.row(row), reference_hidden.row(row));
      return total;
    }
    for (size_t first = 0; first < targets.size(); first += kLogitRows) {
      std::vector<TokenScore> scores(std::min(kLogitRows, targets.size() - first));
      const auto apply = [&](const Linear& head, ConstFloats states, Matrix& logits) {
        logits.reshape(scores.size(), head.out_features());
        head.apply(states.slice_rows(first, scores.size()), logits);
      };
      apply(*head_, hidden, logits_);
      if (reference_head_ != nullptr) apply(*reference_head_, reference_hidden, reference_logits_);
      runtime_.pool.for_each(scores.size(), [&](size_t i) {
        scores[i] = score_token(logits_.row(i), reference_logits_.row(i), targets[first + i],
                                vector_kernels(runtime_.isa));
      });
      for (const TokenScore& score : scores) total += score;
    }
    return total;
  }

 private:
  Runtime& runtime_;
  const Linear* head_ = nullptr;
  const Linear* reference_head_ = nullptr;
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
  TokenScore total;
  size_t position = 0;
  const size_t batch_tokens = model.spec().is_causal() ? Decoder::kBatchTokens : model.batch_tokens();
  for (const std::span<const Token> window : windows) {
    model.embedding().require_known(window);
    for (size_t first = 0; first + 1 < window.size(); first += batch_tokens) {
      const size_t count = std::min(batch_tokens, window.size() - 1 - first);
      const Passage passage{window.subspan(first, count), first == 0, window.size(), position};
      const ConstFloats hidden = reading.read(passage);
      total += scorer.score(hidden, reference_states(passage, hidden), window.subspan(first + 1, count));
      position += count;
      progress.advance(count);
    }
  }

  const auto mean = [&](double sum) { return sum / static_cast<double>(tokens); };
  if (!scorer.scores_logits()) {
    return {.tokens = tokens,
            .states = reference != nullptr ? StateDistance::of({.kl = std::max(0.0, mean(total.kl)),
                                                                .agreement = mean(total.agreement)})
                                           : StateDistance{}};
  }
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
  const Tokenizer tokenizer(folder);
  const size_t limit = max_tokens.value_or(SIZE_MAX);
  return file ? read_windows(*file, tokenizer, context_for(model), limit)
              : cut_windows(kScoredPassages, tokenizer, context_for(model), limit);
}

void require_same_tokenizer(const fs::path& model, const fs::path& reference, const Window& sample) {
  if (!has_side_file(reference, "tokenizer.json")) return;
  const Tokenizer ours(model);
  const Tokenizer theirs(reference);
  const bool same = ours.prefix() == theirs.prefix() && ours.has_same_tokens(theirs);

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
