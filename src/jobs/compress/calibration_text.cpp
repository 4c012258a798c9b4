#include "jobs/compress/calibration_text.h"

#include <algorithm>
#include <random>

#include "architectures/describe.h"
#include "base/arithmetic.h"
#include "bitfold/error.h"
#include "model/decoder.h"
#include "model/head.h"
#include "model/sampler.h"

namespace bitfold {
namespace {

// Shorter than evaluation's windows: for a given budget, variety is worth more than length.
constexpr size_t kFileWindowTokens = 1024;
constexpr size_t kSampledWindowTokens = 256;
// Sampling many windows at once makes it compute-bound, like prefill.
constexpr size_t kSampledAtOnce = 32;

std::vector<Window> spread_over_file(const Checkpoint& model, const CalibrationRequest& request) {
  const size_t length = std::min({kFileWindowTokens, describe_model(model).context, request.tokens});
  std::vector<Window> all = read_windows(*request.file, Tokenizer(model.folder()), length, SIZE_MAX);
  const size_t count = std::min(all.size(), ceil_div(request.tokens, length));
  std::vector<Window> chosen;
  for (size_t i = 0; i < count; ++i) {
    Window& window = chosen.emplace_back(std::move(all[i * all.size() / count]));
    window.resize(std::min(window.size(), request.tokens - i * length));
  }
  return chosen;
}

/// Refuses a model that cannot write. One with no tokenizer can.
std::optional<Tokenizer> authors_tokenizer(const Weights& weights) {
  const Checkpoint& model = weights.checkpoint();
  if (!has_head(describe_model(model), weights)) {
    throw Error(model.path().string(), "it has no head, so it cannot write its own calibration text",
                "add --calibration FILE");
  }
  if (!fs::exists(model.folder() / "tokenizer.json")) return std::nullopt;
  return Tokenizer(model.folder());
}

class Author {
 public:
  Author(const Weights& weights, uint64_t seed)
      : decoder_(weights),
        vocabulary_(decoder_.vocabulary_size()),
        sampler_({.temperature = 1, .seed = seed}, weights.runtime().isa),
        random_(seed) {
    if (const std::optional<Tokenizer> tokenizer = authors_tokenizer(weights)) {
      prefix_ = tokenizer->prefix();
      vocabulary_ = std::min(vocabulary_, tokenizer->vocabulary_size());
    }
  }

  size_t window_length() const { return std::min(kSampledWindowTokens, decoder_.context()); }

  /// Each window opens with a random token, which sends it off in a direction of its own.
  void write(std::span<Window> windows, size_t length, Progress& progress) {
    std::vector<Sequence> sequences;
    for (Window& window : windows) {
      window = prefix_;
      window.push_back(static_cast<Token>(random_() % vocabulary_));
      sequences.push_back(decoder_.new_sequence());
    }
    Matrix logits(windows.size(), decoder_.vocabulary_size());
    while (windows.front().size() < length) {
      std::vector<Decoder::Step> steps;
      steps.reserve(windows.size());
      for (size_t i = 0; i < windows.size(); ++i) {
        steps.push_back({sequences[i], std::span(windows[i]).subspan(sequences[i].length())});
      }
      const size_t step_tokens = steps.front().tokens.size();
      const ConstFloats hidden = decoder_.forward(steps);
      decoder_.head().apply(
          {hidden.row(step_tokens - 1).data(), windows.size(), hidden.columns, hidden.stride * step_tokens},
          logits);
      for (size_t i = 0; i < windows.size(); ++i) {
        windows[i].push_back(sampler_.choose(logits.row(i).first(vocabulary_)));
      }
      progress.advance(hidden.rows);
    }
  }

 private:
  Decoder decoder_;
  size_t vocabulary_;
  Sampler sampler_;
  std::mt19937_64 random_;
  std::vector<Token> prefix_;
};

std::vector<Window> sample_from_model(const Weights& weights, size_t tokens, uint64_t seed,
                                      Reporter& reporter) {
  Author author(weights, seed);
  const size_t length = std::min(author.window_length(), tokens);
  std::vector<Window> windows(ceil_div(tokens, length));
  Progress progress(reporter, "sampling calibration text", windows.size() * length);
  for (size_t first = 0; first < windows.size(); first += kSampledAtOnce) {
    author.write(std::span(windows).subspan(first, std::min(kSampledAtOnce, windows.size() - first)), length,
                 progress);
  }
  windows.back().resize(tokens - (windows.size() - 1) * length);
  return windows;
}

}  // namespace

std::vector<Window> calibration_text(const Weights& weights, const CalibrationRequest& request, uint64_t seed,
                                     Reporter& reporter) {
  if (request.file) return spread_over_file(weights.checkpoint(), request);
  return sample_from_model(weights, request.tokens, seed, reporter);
}

void require_calibration_text(const Weights& weights, const CalibrationRequest& request) {
  if (!request.file) {
    authors_tokenizer(weights);
    return;
  }
  const Checkpoint& model = weights.checkpoint();
  const Embedding embedding(describe_model(model), weights);
  for (const Window& window : spread_over_file(model, request)) embedding.require_known(window);
}

}  // namespace bitfold
