#include "jobs/compress/calibration_text.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "jobs/corpus/passages.h"
#include "model/describe.h"
#include "model/embedding.h"
#include "model/head.h"
#include "quantize/sampled_text.h"
#include "quantize/streams.h"

namespace bitfold {
namespace {

// Shorter than evaluation's windows: for a given budget, variety is worth more than length.
constexpr size_t kFileWindowTokens = 1024;
constexpr size_t kOwnWindowTokens = 256;

/// Of the file, or else of our own text.
std::vector<Window> spread_over(const std::optional<fs::path>& file, size_t tokens, const Checkpoint& model) {
  const size_t length =
      std::min({file ? kFileWindowTokens : kOwnWindowTokens, describe_model(model).context, tokens});
  const Tokenizer tokenizer(model.folder());
  std::vector<Window> all = file ? read_windows(*file, tokenizer, length, SIZE_MAX)
                                 : cut_windows(kCalibrationPassages, tokenizer, length, SIZE_MAX);
  const size_t count = std::min(all.size(), ceil_div(tokens, length));
  std::vector<Window> chosen;
  for (size_t i = 0; i < count; ++i) {
    Window& window = chosen.emplace_back(std::move(all[i * all.size() / count]));
    window.resize(std::min(window.size(), tokens - i * length));
  }
  return chosen;
}

bool can_write(const Weights& weights) { return has_head(describe_model(weights.checkpoint()), weights); }

}  // namespace

size_t CalibrationRequest::tokens_at(Effort effort) const {
  return tokens.value_or(effort == Effort::Quick ? 8192 : effort == Effort::Best ? 65536 : 32768);
}

std::vector<Window> calibration_text(const Weights& weights, const CalibrationRequest& request, uint64_t seed,
                                     Reporter& reporter) {
  const size_t tokens = request.tokens_at(Effort::None);
  if (request.file || !can_write(weights)) return spread_over(request.file, tokens, weights.checkpoint());
  return sample_text(weights, tokens, seed, reporter);
}

size_t CalibrationText::tokens() const { return count_tokens(windows); }

CalibrationText varied_text(const Weights& weights, const CalibrationRequest& request, Effort effort,
                            uint64_t seed,
                            FunctionRef<std::vector<Window>(size_t tokens, uint64_t seed)> sample) {
  constexpr size_t kMostHeldOut = 2048;
  const Checkpoint& model = weights.checkpoint();
  const size_t tokens = request.tokens_at(effort);
  CalibrationText text;
  if (!can_write(weights)) {
    text.windows = spread_over(request.file, tokens, model);
    text.held_out = cut_windows(kScoredPassages, Tokenizer(model.folder()),
                                std::min(kOwnWindowTokens, describe_model(model).context), kMostHeldOut);
    if (request.file) text.file_tokens = text.tokens();
    return text;
  }

  const auto share = static_cast<size_t>(static_cast<double>(tokens) * request.file_share);
  std::vector<Window> given;
  if (request.file && share > 1) given = spread_over(request.file, share, model);
  text.file_tokens = count_tokens(given);
  // Another seed, so that what is held out is the same whatever else is asked for.
  text.held_out = sample(std::clamp<size_t>(tokens / 4, 2, kMostHeldOut), ~seed);
  const size_t own_tokens = request.file && request.file_share == 1 ? 0 : tokens - text.file_tokens;
  std::vector<Window> own = own_tokens > 1 ? sample(own_tokens, seed) : std::vector<Window>{};
  for (size_t i = 0, j = 0; i < given.size() || j < own.size();) {
    const bool takes_given = j == own.size() || (i < given.size() && i * own.size() <= j * given.size());
    text.windows.push_back(std::move(takes_given ? given[i++] : own[j++]));
  }
  return text;
}

void require_calibration_text(const Weights& weights, const CalibrationRequest& request) {
  const Checkpoint& model = weights.checkpoint();
  const size_t tokens = request.tokens_at(Effort::None);
  if (!request.file && can_write(weights)) {
    openings_of(model, tokens);
    return;
  }
  const Embedding embedding(describe_model(model), weights);
  for (const Window& window : spread_over(request.file, tokens, model)) embedding.require_known(window);
}

}  // namespace bitfold
