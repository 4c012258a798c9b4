#include <algorithm>

#include <fmt/core.h>

#include "base/json.h"
#include "formats/gptq.h"
#include "formats/quanto/optimizers.h"
#include "formats/quanto/quanto.h"
#include "formats/quanto/selection.h"
#include "formats/quanto/shapes.h"

namespace bitfold::quanto {
namespace {

enum class Rounding { Nearest, Hqq, Gptq };

/// Upstream has one optimizer for the 8-bit types and two for the others. In a mix, each serves its own.
Rounding choose_rounding(const Options& options, const std::vector<Selected>& selection) {
  const std::optional<std::string> optimizer = options.choice("--optimizer", {"absmax", "max", "hqq"});
  if (wants_gptq(options)) {
    if (optimizer) {
      options.fail("--optimizer", "--rounding gptq chooses its own scales", "leave one of them out");
    }
    return Rounding::Gptq;
  }
  if (!optimizer) return Rounding::Nearest;
  const bool is_affine = optimizer != "absmax";
  const auto serves = [&](const Selected& module) {
    return module.setting.weights->is_affine() == is_affine;
  };
  if (std::ranges::none_of(selection, serves)) {
    options.fail("--optimizer",
                 is_affine ? "that is for qint4 and qint2 weights" : "that is for 8-bit weights",
                 "leave it out, or change --weights");
  }
  return optimizer == "hqq" ? Rounding::Hqq : Rounding::Nearest;
}

/// Upstream's moving average of each batch's largest magnitude, in codes.
float calibrated_scale(std::span<const float> peaks, const QType& type, DType dtype) {
  constexpr float kMomentum = 0.9F;
  float peak = peaks.front();
  for (const float next : peaks.subspan(1)) peak = kMomentum * peak + (1 - kMomentum) * next;
  // Upstream divides by the scale, so it must not vanish in float16.
  constexpr float kLeastScale = 0x1p-24F;
  return round_to_dtype(dtype, std::max(peak / type.largest_code, kLeastScale));
}

void write_activation_scales(const ModuleWriter& module, const QType* type) {
  const std::string& name = module.source.name;
  const auto write = [&](const char* suffix, float scale) {
    module.context.writer.write_floats(name + suffix, 0, {&scale, 1});
  };
  const InputStatistics* seen = module.context.statistics;
  write(kInputScaleSuffix, type != nullptr ? calibrated_scale(seen->peaks.inputs, *type, module.dtype) : 1);
  write(kOutputScaleSuffix,
        type != nullptr ? calibrated_scale(seen->peaks.outputs.at(name), *type, module.dtype) : 1);
}

class QuantoEncoder final : public Encoder {
 public:
  QuantoEncoder(const Checkpoint& source, const Recipe& recipe) : source_(source) {
    const std::vector<Selected> selection = make_selection(source, recipe);
    rounding_ = choose_rounding(recipe.options, selection);
    plan_.description.method = format().info().name;
    for (const auto& [module, setting] : selection) {
      const Layout layout(*setting.weights, module.weight->expect_dense_float().shape);
      map_.push_back({module.name, setting});
      plan_.add(module, setting.scheme(), layout.tensors(module.name, module.weight->dtype));
      if (setting.activations != nullptr) plan_.calibration = Calibration::Norms;
      if (layout.type.is_affine() &&
          infer_shape(source, module.name, layout.codes_shape(), layout.scales_shape()) != layout.shape) {
        append_member(unrecorded_shapes_, module.name, layout.shape);
      }
    }
    if (rounding_ == Rounding::Gptq) plan_.calibration = Calibration::Hessian;
  }

  const Plan& plan() const override { return plan_; }

  ModuleOutcome encode(size_t index, const EncodeContext& context) override {
    const Setting& setting = map_[index].setting;
    const ModuleWriter module(plan_.sources[index], *setting.weights, context);
    ModuleOutcome outcome;
    if (rounding_ == Rounding::Gptq) {
      outcome.notes = encode_gptq(module);
    } else if (rounding_ == Rounding::Hqq && setting.weights->is_affine()) {
      encode_hqq(module);
    } else {
      encode_nearest(module);
    }
    write_activation_scales(module, setting.activations);
    if (module.visits_int4_kernel() && module.layout.rows % 16 != 0) {
      outcome.notes.emplace_back(
          "On a CPU, upstream cannot load bfloat16 qint4 weights unless 16 divides the number of outputs.");
    }
    return outcome;
  }

  void finish(const fs::path& folder) override {
    for (const char* name : kMapFiles) write_json(folder / name, map_to_json(map_));
    if (!unrecorded_shapes_.empty()) write_json(folder / kShapesFile, unrecorded_shapes_);
    if (!source_.config()) return;
    const JsonView copied = JsonView::read(folder / "config.json");
    const Json config = config_for_upstream(copied.value());
    if (config != copied.value()) write_json(folder / "config.json", config);
  }

 private:
  /// Upstream's loader builds the model in the config's type, which the scales must have.
  Json config_for_upstream(Json config) const {
    for (const char* key : {"dtype", "torch_dtype"}) {
      if (config.contains(key)) config[key] = torch_dtype_name(plan_.sources.front().weight->dtype);
    }
    return config;
  }

  const Checkpoint& source_;
  Rounding rounding_;
  Plan plan_;
  Map map_;
  Json unrecorded_shapes_ = Json::object();
};

}  // namespace

std::unique_ptr<Encoder> plan(const Checkpoint& source, const Recipe& recipe) {
  return std::make_unique<QuantoEncoder>(source, recipe);
}

}  // namespace bitfold::quanto
