#include "api/loaded_model.h"

#include <fmt/core.h>

#include "backends/cuda/host/device_backend.h"
#include "bitfold/error.h"
#include "jobs/locate.h"
#include "jobs/stored_weights.h"
#include "model/describe.h"

namespace bitfold {

namespace {

CacheType cache_type(const Options& options) {
  return options.choice("--cache-type", {"f16", "q8"}) == "q8" ? CacheType::Q8 : CacheType::F16;
}

Runtime make_runtime(const Options& options) {
  // A wrong call should not wait for a download.
  cache_type(options);
  options.size("--cache-size");
  return Runtime(inference_runtime_options(options));
}

void require_same_tokens(const fs::path& model, const fs::path& draft) {
  if (Tokenizer(model_folder(model)).has_same_tokens(Tokenizer(model_folder(draft)))) return;
  throw Error(draft.string(), "its tokens are not the model's, so it cannot draft for it",
              "give --draft a small model of the same family, or ngram");
}

}  // namespace

LoadedModel::LoadedModel(const Options& options, Reporter& reporter)
    : runtime(make_runtime(options)),
      path(locate_model(*options.text("MODEL"), Need::Weights, reporter)),
      decoder(StoredWeights(path, runtime), cache_type(options)) {
  warn_of_unused_layers(decoder.spec(), path.string(), reporter);
  // A GPU's sums depend on how many tokens a step has.
  const std::string draft = options.text("--draft").value_or(runtime.backend ? "none" : "ngram");
  if (draft != "ngram" && draft != "none") {
    const fs::path draft_path = locate_model(draft, Need::Weights, reporter);
    require_same_tokens(path, draft_path);
    draft_model.emplace(StoredWeights(draft_path, runtime, StoredWeights::Role::Reference),
                        cache_type(options));
    draft_model->head();
  }
  constexpr size_t kKeptTexts = 8;
  engine_setup = {.cache_bytes = options.size("--cache-size"),
                  .kept_texts = options.has("--no-prefix-cache") ? 0 : kKeptTexts,
                  .drafts_ngrams = draft == "ngram",
                  .draft_model = draft_model ? &*draft_model : nullptr};

  constexpr int kTriedCapability = 90;
  if (const int capability = runtime.backend ? runtime.backend->properties().capability : kTriedCapability;
      capability != kTriedCapability) {
    reporter.warn(fmt::format(
        "the CUDA back end has run on sm_{} only, and this GPU is sm_{}; `make gpu-check` tests it",
        kTriedCapability, capability));
  }
}

fs::path LoadedModel::folder() const { return model_folder(path); }

Engine LoadedModel::make_engine(const Tokenizer& tokenizer) {
  engine_setup.vocabulary_size = tokenizer.vocabulary_size();
  return {decoder, engine_setup};
}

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
