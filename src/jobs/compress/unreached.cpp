#include "jobs/compress/unreached.h"

#include <algorithm>

#include "bitfold/error.h"
#include "containers/stacked_experts.h"
#include "model/describe.h"

namespace bitfold {
namespace {

bool is_leftover(const ModelSpec& spec, const Module& module) {
  return std::ranges::any_of(
      spec.leftovers, [&](const std::string& ending) { return module.weight->name.ends_with(ending); });
}

}  // namespace

std::vector<std::string> modules_to_spare(const Checkpoint& source, const Plan& plan, const Recipe& recipe) {
  if (plan.file || !recipe.include.empty()) return {};
  const std::optional<ModelSpec> spec = describe_if_runnable(source);
  if (!spec) return {};
  std::vector<std::string> spared;
  for (const Module& module : plan.sources) {
    const bool is_tower = spec->is_multimodal && !recipe.like;
    if (module.kind != ModuleKind::Head && spec->ignores(module.weight->name) &&
        !is_leftover(*spec, module) && (is_tower || plan.calibrates(module)))
      spared.push_back(*module_of_weight(module.weight->name));
  }
  return spared;
}

std::set<std::string> leftover_modules(const Checkpoint& source, const Plan& plan) {
  std::set<std::string> names;
  const std::optional<ModelSpec> spec = describe_if_runnable(source);
  for (const Module& module : plan.sources) {
    if (spec && is_leftover(*spec, module)) names.insert(module.name);
  }
  return names;
}

InputStatistics even_statistics(const Module& module) {
  const size_t width = module.in_features();
  InputStatistics statistics{width, std::vector<float>(width, 1), Matrix(width, width)};
  for (size_t i = 0; i < width; ++i) {
    std::ranges::fill(statistics.hessian.row(i), 0.0F);
    statistics.hessian.row(i)[i] = 1;
  }
  return statistics;
}

std::optional<std::string> caveat_on_experts(const Checkpoint& source, const Plan& plan) {
  if (plan.file || !needs_stacked_experts(source.text_type()) || !has_fused_experts(source))
    return std::nullopt;
  const std::string cause =
      plan.description.method +
      " cannot hold stacked experts, and transformers loads this family's in no other form";
  if (!source.narrow_type().empty())
    throw Error(source.path().string(), cause + ", so they would grow", "write OUT.gguf instead");
  return cause + ". So they stay dense, and they are most of the model. OUT.gguf compresses them.";
}

}  // namespace bitfold
