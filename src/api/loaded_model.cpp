#include "api/loaded_model.h"

#include <fmt/core.h>

#include "backends/cuda/host/device_backend.h"
#include "bitfold/error.h"
#include "jobs/locate.h"
#include "jobs/stored_weights.h"
#include "model/describe.h"

namespace bitfold {

LoadedModel::LoadedModel(const Options& options, Reporter& reporter)
    : runtime(inference_runtime_options(options)),
      path(locate_model(*options.text("MODEL"), Need::Weights, reporter)),
      decoder(StoredWeights(path, runtime)) {
  warn_of_unused_layers(decoder.spec(), path.string(), reporter);
  constexpr int kTriedCapability = 90;
  if (const int capability = runtime.backend ? runtime.backend->properties().capability : kTriedCapability;
      capability != kTriedCapability) {
    reporter.warn(fmt::format(
        "the CUDA back end has run on sm_{} only, and this GPU is sm_{}; `make gpu-check` tests it",
        kTriedCapability, capability));
  }
}

fs::path LoadedModel::folder() const { return model_folder(path); }

Evaluation LoadedModel::evaluate(const ScoredText& text, const std::optional<std::string>& reference,
                                 Reporter& reporter) {
  if (!reference && !decoder.has_head()) {
    throw Error(path.string(), "it has no head that bitfold runs, so it has no perplexity",
                "add --reference with the model that it was made from, to compare their hidden states");
  }
  const std::vector<Window> windows = text.windows(decoder, folder());
  if (!reference) return bitfold::evaluate(decoder, nullptr, windows, reporter);
  const fs::path original = locate_model(*reference, Need::Weights, reporter);
  require_same_tokenizer(folder(), model_folder(original), windows.front());
  Decoder other(StoredWeights(original, runtime, StoredWeights::Role::Reference));
  warn_of_unused_layers(other.spec(), *reference, reporter);
  return bitfold::evaluate(decoder, &other, windows, reporter);
}

}  // namespace bitfold
