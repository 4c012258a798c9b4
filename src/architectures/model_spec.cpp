#include "architectures/model_spec.h"

namespace bitfold {

std::vector<const LinearSpec*> ModelSpec::linears() const {
  std::vector<const LinearSpec*> all;
  for (const LayerSpec& layer : layers) {
    for (const SublayerSpec& sublayer : layer) all.insert(all.end(), {&sublayer.input, &sublayer.output});
  }
  return all;
}

std::vector<const NormSpec*> ModelSpec::norms() const {
  std::vector<const NormSpec*> all;
  const auto add = [&](const std::optional<NormSpec>& norm) {
    if (norm) all.push_back(&*norm);
  };
  for (const LayerSpec& layer : layers) {
    for (const SublayerSpec& sublayer : layer) {
      all.push_back(&sublayer.norm);
      if (const auto* attention = std::get_if<AttentionSpec>(&sublayer.body)) {
        add(attention->query_norm);
        add(attention->key_norm);
      }
      add(sublayer.inner_norm);
      add(sublayer.output_norm);
    }
  }
  all.push_back(&final_norm);
  return all;
}

}  // namespace bitfold
