#include "quantize/guessed_costs.h"

#include <algorithm>
#include <cmath>

#include "base/median.h"

namespace bitfold {
namespace {

std::optional<NormSpec> norm_before(const ModelSpec& spec, const std::string& module) {
  if (module == spec.head.module) return spec.final_norm;
  const auto holds = [&](const LinearSpec& linear) {
    return std::ranges::count(linear.parts, module, &LinearSpec::Part::module) > 0;
  };
  for (size_t layer = 0; layer < spec.layers.size(); ++layer) {
    if (!module.starts_with(spec.layer_stem + std::to_string(layer) + '.')) continue;
    for (const SublayerSpec& sublayer : spec.layers[layer]) {
      for (const PathSpec* path : sublayer.paths()) {
        const bool is_dense = sublayer.dense && path == &*sublayer.dense;
        if (holds(path->input)) return is_dense ? sublayer.norm : sublayer.expert_norm();
        if (holds(path->output)) return path->inner_norm;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<float> guess_costs(const ModelSpec& spec, const Checkpoint& checkpoint,
                               const std::string& module) {
  const std::optional<NormSpec> norm = norm_before(spec, module);
  if (!norm) return {};
  std::vector<float> costs = checkpoint.at(norm->weight().tensor).expect_shape({norm->width}).floats();
  for (float& cost : costs) cost = std::abs(cost + norm->weight_offset);
  const double typical = median(std::vector<double>(costs.begin(), costs.end()));
  if (!(typical > 0)) return {};
  // A small weight often tames a channel that is huge, and so says little. A large one tends to meet a
  // channel that is large already, which is why a cube does better than a square.
  for (float& cost : costs) cost = static_cast<float>(std::pow(std::clamp(cost / typical, 1.0, 100.0), 3));
  return costs;
}

}  // namespace bitfold
