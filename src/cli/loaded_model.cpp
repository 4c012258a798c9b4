#include "cli/loaded_model.h"

#include <random>

#include <fmt/core.h>

#include "base/strings.h"
#include "jobs/locate.h"
#include "jobs/stored_weights.h"
#include "kernels/device_backend.h"

namespace bitfold::cli {

LoadedModel::LoadedModel(const Options& options, Console& console)
    : runtime(inference_runtime_options(options)),
      path(locate_model(*options.text("MODEL"), Need::Weights, console)),
      decoder(StoredWeights(path, runtime)) {
  constexpr int kTriedCapability = 90;
  if (const int capability = runtime.backend ? runtime.backend->properties().capability : kTriedCapability;
      capability != kTriedCapability) {
    console.warn(fmt::format(
        "the CUDA back end has run on sm_{} only, and this GPU is sm_{}; `make gpu-check` tests it",
        kTriedCapability, capability));
  }
}

fs::path LoadedModel::folder() const { return model_folder(path); }

OptionSpec max_tokens_option(std::string help) {
  return {.name = "--max-tokens", .value = "N", .help = std::move(help), .short_name = 'n'};
}

OptionGroup sampling_options() {
  return {"Sampling (defaults: the model's generation_config.json, or else greedy)",
          {{"--temperature", "T", "0 always takes the most likely token"},
           {"--top-k", "K", "Keep the K most likely tokens; 0 keeps all"},
           {"--top-p", "P", "Keep the most likely tokens that together have probability P"},
           {"--min-p", "P", "Keep tokens at least P times as likely as the best"},
           {"--seed", "N", "Makes sampling repeatable"}}};
}

Sampling with_overrides(Sampling sampling, const Options& options) {
  // A filter alone asks for sampling, even from a model that is greedy by default.
  const bool filtered = options.has("--top-k") || options.has("--top-p") || options.has("--min-p");
  if (filtered && sampling.temperature == 0) sampling.temperature = 1;
  sampling.temperature = static_cast<float>(
      options.number("--temperature", 0, Sampling::kMaxTemperature).value_or(sampling.temperature));
  sampling.top_k = options.integer("--top-k", 0).value_or(sampling.top_k);
  sampling.top_p = static_cast<float>(options.number("--top-p", 0, 1).value_or(sampling.top_p));
  sampling.min_p = static_cast<float>(options.number("--min-p", 0, 1).value_or(sampling.min_p));
  sampling.seed = options.integer("--seed", 0).value_or(std::random_device{}());
  return sampling;
}

std::string printable_lines(std::string_view text) {
  std::string safe;
  for (size_t at = text.find_first_of("\n\t"); at != text.npos; at = text.find_first_of("\n\t")) {
    safe += printable(text.substr(0, at)) + text[at];
    text.remove_prefix(at + 1);
  }
  return safe + printable(text);
}

}  // namespace bitfold::cli
