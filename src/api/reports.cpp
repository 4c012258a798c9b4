#include "api/reports.h"

#include "base/json/json.h"

namespace bitfold {
namespace {

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json states_json(const StateDistance& states) {
  return {{"relative_error", states.relative_error}, {"cosine", states.cosine}};
}

}  // namespace

Json summary_json(const Summary& summary) {
  const Description& compressed = summary.compressed;
  Json modules = Json::array();
  for (const CompressedModule& module : compressed.modules) {
    modules.push_back({{"name", module.name},
                       {"scheme", module.scheme},
                       {"shape", module.dense_shape.empty() ? Json() : Json(module.dense_shape)},
                       {"bits_per_weight", or_null(module.bits_per_weight())}});
    if (module.relative_loss) modules.back()["relative_loss"] = *module.relative_loss;
  }
  Json dense = Json::array();
  for (const DenseModule& module : summary.dense) {
    dense.push_back({{"name", module.name},
                     {"kind", kind_name(module.kind)},
                     {"shape", module.shape},
                     {"dtype", dtype_name(module.dtype)},
                     {"tied", module.tied}});
  }
  return {{"method", compressed.method},
          {"module_count", compressed.modules.size()},
          {"weight_count", or_null(compressed.weight_count())},
          {"bits_per_weight", or_null(compressed.bits_per_weight())},
          {"size_bytes", or_null(summary.size_bytes)},
          {"notes", compressed.notes},
          {"modules", modules},
          {"dense_modules", dense}};
}

Json compression_json(const CompressResult& result) {
  Json json = summary_json(result.summary);
  json["source_size_bytes"] = result.source_bytes;
  json["seconds"] = result.seconds;
  const std::optional<Quality>& quality = result.quality;
  json["kl"] = quality && !quality->states ? Json(quality->kl) : Json();
  json["top1_agreement"] = quality && !quality->states ? Json(quality->top1_agreement) : Json();
  if (quality && quality->states) json.update(states_json(*quality->states));
  json["loading"] = {{"tool", result.loading.tool}, {"example", result.loading.example}};
  return json;
}

Json verification_json(const Verification& result) {
  Json layers = Json::array();
  for (const auto& [name, error] : result.errors) {
    layers.push_back({{"name", name}, {"relative_error", error}});
  }
  return {{"ok", result.problems.empty()},
          {"problems", result.problems},
          {"method", or_null(result.method)},
          {"module_count", result.module_count},
          {"tensor_count", result.tensor_count},
          {"checksum_count", result.checksum_count},
          {"notes", result.notes},
          {"layers", layers}};
}

Json evaluation_json(const Evaluation& result, size_t context) {
  const auto& comparison = result.comparison;
  Json json = {{"perplexity", or_null(result.perplexity)},
               {"tokens", result.tokens},
               {"context", context},
               {"kl", comparison ? Json(comparison->kl) : Json()},
               {"top1_agreement", comparison ? Json(comparison->top1_agreement) : Json()},
               {"reference_perplexity", comparison ? Json(comparison->reference_perplexity) : Json()}};
  if (result.states) json.update(states_json(*result.states));
  return json;
}

}  // namespace bitfold
