#include <algorithm>

#include <fmt/core.h>

#include "base/json/json.h"
#include "bitfold/error.h"
#include "containers/loaded_names.h"
#include "formats/config_keys.h"
#include "formats/loader_notes.h"
#include "formats/quanto/optimizers.h"
#include "formats/quanto/quanto.h"
#include "formats/quanto/selection.h"
#include "formats/quanto/shapes.h"

namespace bitfold::quanto {
namespace {

/// Upstream has one optimizer for the 8-bit types and two for the others. In a mix, each serves its own.
void require_use_for(Optimizer optimizer, const std::vector<Selected>& selection) {
  const bool is_affine = optimizer != Optimizer::Absmax;
  const auto serves = [&](const Selected& module) {
    return module.setting.weights->is_affine() == is_affine;
  };
  if (std::ranges::any_of(selection, serves)) return;
  throw UsageError(fmt::format("--optimizer {}", kOptimizerNames[static_cast<size_t>(optimizer)]),
                   is_affine ? "that is for qint4 and qint2 weights" : "that is for 8-bit weights",
                   "leave it out, or change --weights");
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
  if (type != nullptr && seen->peaks.inputs.empty())
    module.source.weight->fail("was not reached, so its activations have no scale",
                               "leave it dense with --exclude");
  write(kInputScaleSuffix, type != nullptr ? calibrated_scale(seen->peaks.inputs, *type, module.dtype) : 1);
  write(kOutputScaleSuffix,
        type != nullptr ? calibrated_scale(seen->peaks.outputs.at(name), *type, module.dtype) : 1);
}

constexpr Loader kLoader = {"optimum-quanto",
                            "llama mistral qwen2 qwen3 gemma2 gemma3_text phi3 gpt_neox opt bert roberta "
                            "xlm-roberta distilbert mpnet "
                            "modernbert t5 whisper wav2vec2 vit deit resnet llava gemma3",
                            "from optimum.quanto import QuantizedModelForCausalLM\n"
                            "model = QuantizedModelForCausalLM.from_pretrained({path})"};

/// Upstream's loader takes names as they are, and passes over those that the model lacks.
std::map<std::string, std::string> renames_for_loader(const Checkpoint& source) {
  std::map<std::string, std::string> renames;
  if (!kLoader.loads(source)) return renames;
  for (const Tensor& tensor : source.tensors()) {
    const std::string name = loaded_name(source, tensor.name);
    if (name != tensor.name) renames[tensor.name] = name;
  }
  return renames;
}

/// Upstream's loader ties the head to the embedding, even where that overwrites the head's own weight.
bool loses_its_head(const Checkpoint& source) {
  if (model_type(source).empty() || source.find("lm_head.weight") == nullptr) return false;
  const JsonView& config = *source.config();
  if (model_type(source) == "t5") return !config.boolean_or("tie_word_embeddings", true);
  return config.boolean_or("tie_word_embeddings", false) &&
         std::ranges::count(classify_modules(source), ModuleKind::Embedding, &Module::kind) == 0;
}

class QuantoEncoder final : public Encoder {
 public:
  QuantoEncoder(const Checkpoint& source, const Recipe& recipe, const Choices& choices)
      : selection_(make_selection(source, recipe, choices)), choices_(choices) {
    if (choices.optimizer) require_use_for(*choices.optimizer, selection_);
    plan_.description.method = format().info().name;
    plan_.renames = renames_for_loader(source);
    plan_.budget = choices.widths.budget;
    if (plan_.budget) {
      plan_.effort = choose_effort(choices.effort, true, source, recipe, plan_.description);
      if (plan_.effort != Effort::None) choices_.rounding = Rounding::Gptq;
    }
    for (Selected& module : selection_) {
      if (const auto allotted = recipe.widths.find(stored_name(module)); allotted != recipe.widths.end())
        module.setting.weights = find_type(allotted->second);
      add(module, source);
      if (plan_.budget) offer_widths(module);
    }
    if (choices_.rounding == Rounding::Gptq) plan_.calibration = Calibration::Hessian;
    // The ranges of activations are measured before any folding.
    if (std::ranges::all_of(selection_,
                            [](const Selected& module) { return module.setting.activations == nullptr; }))
      plan_.folding = Folding::ForWeights;
    add_notes(source);
  }

  const Plan& plan() const override { return plan_; }

  ModuleOutcome encode(size_t index, const EncodeContext& context) override {
    const Setting& setting = selection_[index].setting;
    const Module source = context.aimed(plan_.sources[index]);
    const ModuleWriter module(source, *setting.weights, selection_[index].dtype, context);
    ModuleOutcome outcome;
    if (choices_.rounding == Rounding::Gptq) {
      outcome.notes = encode_gptq(module);
    } else if (choices_.optimizer == Optimizer::Hqq && setting.weights->is_affine()) {
      encode_hqq(module);
    } else {
      encode_nearest(module);
    }
    write_activation_scales(module, setting.activations);
    return outcome;
  }

  void finish(const fs::path& folder) override {
    for (const char* name : kMapFiles) write_json(folder / name, map_to_json(map_));
    if (!unrecorded_shapes_.empty()) write_json(folder / kShapesFile, unrecorded_shapes_);
    edit_config(folder, [&](Json& config) {
      set_dtype(config, selection_.front().dtype);
      // With no `quant_method`, plain transformers raises. With none of this, it would run on random weights.
      config["quantization_config"] = {{"format", kLoader.name}};
    });
  }

 private:
  std::string stored_name(const Selected& module) const {
    return *module_of_weight(plan_.output_name(module.source.name + ".weight"));
  }

  void offer_widths(Selected module) {
    constexpr std::pair<std::string_view, double> kDistortions[] = {
        {"qint2", 0.14}, {"qint4", 0.009}, {"qint8", 0.0001}};
    std::vector<Width>& widths = plan_.widths.emplace_back();
    const auto offer = [&](double distortion) {
      const QType& type = *module.setting.weights;
      widths.push_back({std::string(type.name),
                        total_bytes(Layout(type, module.source.weight->shape).tensors("", module.dtype)),
                        distortion});
    };
    if (choices_.widths.fixed_type(module.source.name)) return offer(0);
    for (const auto& [type, distortion] : kDistortions) {
      module.setting.weights = find_type(type);
      if (module.loads_on_cpu()) offer(distortion);
    }
  }

  void add(const Selected& selected, const Checkpoint& source) {
    Module module = selected.source;
    module.name = stored_name(selected);
    const Layout layout(*selected.setting.weights, module.weight->shape);
    map_.push_back({module.name, selected.setting});
    plan_.add(module, selected.setting.scheme(), layout.tensors(module.name, selected.dtype));
    if (selected.setting.activations != nullptr) plan_.calibration = Calibration::Norms;
    if (!layout.type.is_affine()) return;
    // A reader has other names to go by than the source's.
    if (!plan_.renames.empty() ||
        infer_shape(source, module.name, layout.codes_shape(), layout.scales_shape()) != layout.shape) {
      append_member(unrecorded_shapes_, module.name, layout.shape);
    }
  }

  void add_notes(const Checkpoint& source) {
    Description& description = plan_.description;
    const auto has_two_bits = [](const Selected& module) { return module.setting.weights->bits == 2; };
    if (choices_.rounding != Rounding::Gptq && std::ranges::any_of(selection_, has_two_bits)) {
      description.notes.emplace_back(
          "Rounding to qint2 without calibration ruins most models. Use --rounding gptq, or --method vptq.");
    }
    const auto is_coarse = [](const Selected& module) { return module.setting.weights->is_affine(); };
    if (plan_.calibration == Calibration::None && !choices_.effort &&
        std::ranges::any_of(selection_, is_coarse))
      suggest_effort(source, description);
    const auto unloadable = std::ranges::find_if_not(selection_, &Selected::loads_on_cpu);
    if (unloadable != selection_.end()) {
      kLoader.note_failure(
          fmt::format("cannot load {} on a CPU: in bfloat16, qint4 needs 16 to divide its outputs",
                      unloadable->source.name),
          description);
    } else if (loses_its_head(source)) {
      kLoader.note_failure("would overwrite this model's head, by tying it to the embedding", description);
    } else {
      kLoader.advise(source, plan_);
    }
  }

  std::vector<Selected> selection_;
  Choices choices_;
  Plan plan_;
  Map map_;
  Json unrecorded_shapes_ = Json::object();
};

}  // namespace

std::unique_ptr<Encoder> plan(const Choices& choices, const Checkpoint& source, const Recipe& recipe) {
  return std::make_unique<QuantoEncoder>(source, recipe, choices);
}

}  // namespace bitfold::quanto
