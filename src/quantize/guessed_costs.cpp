#include "quantize/guessed_costs.h"

#include <algorithm>
#include <cmath>

#include "base/median.h"

namespace bitfold {
namespace {

const NormSpec* norm_before(const ModelSpec& spec, const std::string& module) {
  if (module == HeadSpec::kModule) return &spec.final_norm;
  const auto holds = [&](const LinearSpec& linear) {
    return std::ranges::count(linear.parts, module, &LinearSpec::Part::module) > 0;
  };
  for (const LayerSpec& layer : spec.layers) {
    for (const SublayerSpec& sublayer : layer) {
      if (holds(sublayer.input)) return &sublayer.norm;
      if (holds(sublayer.output) && sublayer.inner_norm) return &*sublayer.inner_norm;
    }
  }
  return nullptr;
}

}  // namespace

std::vector<float> guess_costs(const ModelSpec& spec, const Checkpoint& checkpoint,
                               const std::string& module) {
  const NormSpec* norm = norm_before(spec, module);
  if (norm == nullptr) return {};
  std::vector<float> costs = checkpoint.at(norm->module + ".weight").expect_shape({norm->width}).floats();
  for (float& cost : costs) cost = std::abs(cost + norm->weight_offset);
  const double typical = median(std::vector<double>(costs.begin(), costs.end()));
  if (!(typical > 0)) return {};
  // A small weight often tames a channel that is huge, and so says little. A large one tends to meet a
  // channel that is large already, which is why a cube does better than a square.
  for (float& cost : costs) cost = static_cast<float>(std::pow(std::clamp(cost / typical, 1.0, 100.0), 3));
  return costs;
}

}  // namespace bitfold
