#include "jobs/compress/calibration_text.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "model/describe.h"
#include "model/embedding.h"
#include "quantize/sampled_text.h"

namespace bitfold {
namespace {

// Shorter than evaluation's windows: for a given budget, variety is worth more than length.
constexpr size_t kFileWindowTokens = 1024;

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

}  // namespace

std::vector<Window> calibration_text(const Weights& weights, const CalibrationRequest& request, uint64_t seed,
                                     Reporter& reporter) {
  if (request.file) return spread_over_file(weights.checkpoint(), request);
  return sample_text(weights, request.tokens, seed, reporter);
}

void require_calibration_text(const Weights& weights, const CalibrationRequest& request) {
  if (!request.file) return require_sampling(weights);
  const Checkpoint& model = weights.checkpoint();
  const Embedding embedding(describe_model(model), weights);
  for (const Window& window : spread_over_file(model, request)) embedding.require_known(window);
}

}  // namespace bitfold
