#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "formats/quanto/kernels.h"
#include "formats/quanto/map.h"
#include "formats/quanto/quanto.h"

namespace bitfold::quanto {
namespace {

void require_supported(const Recipe& recipe) {
  if (!recipe.preset.empty()) {
    Options{{"--method", "quanto:" + recipe.preset}}.choice("--method", {"quanto:qint8"});
  }
  recipe.options.choice("--weights", {"qint8"});
  recipe.options.choice("--activations", {"none"});
  recipe.options.choice("--optimizer", {"absmax"});
  if (recipe.like) require_supported(*parse_map(*recipe.like), recipe.like->origin());
}

bool wants_head(const Recipe& recipe) {
  if (recipe.options.has("--quantize-head")) return true;
  const auto is_head = [](const MapEntry& entry) { return names_head(entry.module); };
  return recipe.like && std::ranges::any_of(*parse_map(*recipe.like), is_head);
}

std::vector<TensorSpec> tensors_of(const Module& module) {
  const Tensor& weight = module.weight->expect_dense_float();
  std::vector<TensorSpec> tensors = {{module.name + kCodesSuffix, DType::I8, weight.shape},
                                     {module.name + kScalesSuffix, weight.dtype, scale_shape(weight.shape)}};
  for (const char* suffix : kActivationScaleSuffixes) {
    tensors.push_back({module.name + suffix, weight.dtype, {}});
  }
  return tensors;
}

class QuantoEncoder final : public Encoder {
 public:
  QuantoEncoder(const Checkpoint& source, const Recipe& recipe) : source_(source) {
    require_supported(recipe);
    const bool head = wants_head(recipe);
    const auto upstream_takes = [&](const Module& module) {
      return module.kind == ModuleKind::Linear || module.kind == ModuleKind::Conv2d ||
             (module.kind == ModuleKind::Head && head);
    };
    plan_.description.method = format().info().name;
    for (Module module : select_modules(source, recipe, upstream_takes)) {
      if (module.kind == ModuleKind::Conv1D)
        module.kind = ModuleKind::Linear;  // the format cannot say "transposed"
      map_.push_back({module.name});
      plan_.add(module, map_.back().scheme(), tensors_of(module));
    }
  }

  const Plan& plan() const override { return plan_; }

  ModuleOutcome encode(size_t index, const EncodeContext& context) override {
    const Module& module = plan_.sources[index];
    const size_t columns = module.in_features();
    std::vector<float> scales(module.out_features());
    context.runtime.pool.for_each_run(scales.size(), rows_per_chunk(module), [&](size_t first, size_t count) {
      thread_local Buffer<int8_t> code_buffer;
      const std::span<int8_t> codes = code_buffer.scratch(count * columns);
      std::vector<float> weights(columns);
      for (size_t row = first; row < first + count; ++row) {
        module.read_outputs(row, weights);
        scales[row] = quanto_kernels(context.runtime.isa)
                          .quantize_int8(weights, module.weight->dtype, &codes[(row - first) * columns]);
        if (std::isnan(scales[row])) module.weight->fail_not_finite(row);
      }
      context.writer.write(module.name + kCodesSuffix, first * columns, codes);
    });
    context.writer.write_floats(module.name + kScalesSuffix, 0, scales);
    for (const char* suffix : kActivationScaleSuffixes) {
      context.writer.write_floats(module.name + suffix, 0, std::array{1.0F});
    }
    return {};
  }

  void finish(const fs::path& folder) override {
    for (const char* name : kMapFiles) write_json(folder / name, map_to_json(map_));
    if (!source_.config()) return;
    const Json config = config_for_upstream(source_.config()->value());
    if (config != source_.config()->value()) write_json(folder / "config.json", config);
  }

 private:
  /// Upstream's loader builds the model in the config's type, which the scales must have, and then ties the
  /// head.
  Json config_for_upstream(Json config) const {
    for (const char* key : {"dtype", "torch_dtype"}) {
      if (config.contains(key)) config[key] = torch_dtype_name(plan_.sources.front().weight->dtype);
    }
    if (std::ranges::count(plan_.sources, ModuleKind::Head, &Module::kind) > 0) {
      config["tie_word_embeddings"] = false;
    }
    return config;
  }

  const Checkpoint& source_;
  Plan plan_;
  std::vector<MapEntry> map_;
};

}  // namespace

std::unique_ptr<Encoder> plan(const Checkpoint& source, const Recipe& recipe) {
  return std::make_unique<QuantoEncoder>(source, recipe);
}

}  // namespace bitfold::quanto
