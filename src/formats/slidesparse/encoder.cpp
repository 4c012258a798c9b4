#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "base/stopwatch.h"
#include "formats/bitnet/bitnet.h"
#include "formats/compressed_tensors/compressed_tensors.h"
#include "formats/module_names.h"
#include "formats/slidesparse/module_converter.h"
#include "formats/slidesparse/reader.h"
#include "formats/slidesparse/slidesparse.h"

namespace bitfold::slidesparse {
namespace {

/// The modules that a report of this very model converted. Nothing for any other recipe.
std::optional<std::set<std::string>> converted_before(const Checkpoint& source, const Recipe& recipe) {
  if (!recipe.like) return std::nullopt;
  const Manifest report = *parse_manifest(*recipe.like);
  std::vector<std::string> listed;
  std::ranges::transform(report.layers, std::back_inserter(listed), &Layer::module);
  for (const std::string& tensor : report.skipped) {
    if (const std::optional<std::string> module = module_of_weight(tensor)) listed.push_back(*module);
  }
  const SourceNames names(source);
  if (!names.is_described_by(listed)) return std::nullopt;
  std::set<std::string> converted;
  for (const Layer& layer : report.layers) converted.insert(names.find(layer.module).value_or(layer.module));
  return converted;
}

Calibration calibration_for(const Settings& settings) {
  if (!settings.prunes()) return Calibration::None;
  return settings.mode == PruningMode::SparseGpt ? Calibration::Hessian
         : settings.mode == PruningMode::Wanda   ? Calibration::Norms
                                                 : Calibration::None;
}

class SlideSparseEncoder final : public Encoder {
 public:
  SlideSparseEncoder(const Checkpoint& source, const Recipe& recipe, const Choices& choices)
      : source_(source),
        quantized_(open_source(source)),
        settings_(choose_settings(source, quantized_ ? &quantized_->first_rows() : nullptr, recipe, choices)),
        seed_(recipe.seed) {
    plan_.description = {.method = std::string(kMethod), .notes = notes(recipe)};
    plan_.sharding = Sharding::LikeSource;
    plan_.calibration = calibration_for(settings_);
    if (!settings_.ternary && !quantized_ && is_scaled(*settings_.dtype)) plan_.folding = Folding::ForInputs;
    const std::optional<std::set<std::string>> earlier = converted_before(source, recipe);
    const auto takes = [&](const Module& module) {
      if (earlier && !earlier->contains(module.name)) return false;
      if (quantized_) return quantized(module.name) != nullptr;
      if (module.kind == ModuleKind::Head) return earlier.has_value();
      // A mixture's router is tiny, and every choice of expert hangs on it.
      return module.kind == ModuleKind::Linear && !names_router(module.name);
    };
    for (const Module& module : select_modules(source, recipe, takes)) add(module, recipe.dtype);
    require_all_bitnet_modules();
    compressed_tensors::require_experts_alike(source, converted_);
    compressed_tensors::kLoader.advise(source, plan_);
    if (plan_.description.modules.front().tensors.front().shape !=
        plan_.description.modules.front().dense_shape)
      plan_.loading.reset();  // slid
  }

  const Plan& plan() const override { return plan_; }

  ModuleOutcome encode(size_t index, const EncodeContext& context) override {
    const Module module = quantized_ ? plan_.sources[index] : context.aimed(plan_.sources[index]);
    // Rows count up from a module's seed, so modules lie far apart.
    const uint64_t seed = seed_ * 0x9E3779B97F4A7C15 + (uint64_t{index} << 32);
    const ConversionOutcome outcome =
        convert_module({settings_, module, quantized(module.name), seed}, context);
    layers_[index].sparse_share = outcome.sparse_share;
    return {.notes = outcome.notes};
  }

  void finish(const fs::path& folder) override {
    const bool one_scale = plan_.description.modules.front().tensors.back().elements() == 1;
    compressed_tensors::write_config(folder, source_,
                                     {{{.dtype = *settings_.dtype, .one_scale = one_scale}, converted_}});
    write_manifests(folder, settings_, source_, layers_, stopwatch_.seconds());
  }

 private:
  const ScaledRows* quantized(const std::string& module) const {
    return quantized_ ? quantized_->find_rows(module) : nullptr;
  }

  void require_convertible(const Module& module) const {
    const Tensor& weight = *module.weight;
    compressed_tensors::require_storable(source_, module);
    if (!quantized_) {
      weight.expect_dense_float();
    } else if (const DType dtype = quantized_->first_rows().weight().dtype;
               quantized(module.name) == nullptr || weight.dtype != dtype) {
      weight.fail(fmt::format("is not one of the source's {} modules", dtype_name(dtype)),
                  "leave it out, or convert the dense model");
    }
  }

  void add(const Module& module, std::optional<DType> model_dtype) {
    require_convertible(module);
    converted_.insert(module.name);
    const ScaledRows* matrix = quantized(module.name);
    const Layer& layer =
        layers_.emplace_back(Layer{module.name, matrix != nullptr ? matrix->rows() : module.out_features(),
                                   module.in_features(), module.weight});
    layers_.back().sparse_share = settings_.prunes() ? 1 : 0;  // in case another process encodes it
    std::vector<TensorSpec> tensors = output_tensors(settings_, layer);
    if (matrix != nullptr && matrix->stored_scales() != nullptr) {
      tensors.back() = *matrix->stored_scales();
      if (matrix->scale_divides()) tensors.back().dtype = DType::F32;  // to hold the reciprocal
      if (model_dtype) tensors.back().dtype = *model_dtype;
    }
    plan_.add(module, settings_.scheme(), std::move(tensors));
    plan_.description.modules.back().dense_shape = {layer.rows, layer.columns};
  }

  /// The output's config could not say that the others are still packed, or still to be rounded.
  void require_all_bitnet_modules() const {
    if (!quantized_ || quantized_->description().method != bitnet::kMethod) return;
    for (const CompressedModule& module : quantized_->description().modules) {
      if (converted_.contains(module.name)) continue;
      quantized(module.name)
          ->weight()
          .fail("is ternary like the rest, and cannot be left as it is", "convert every module");
    }
  }

  std::vector<std::string> notes(const Recipe& recipe) const {
    std::vector<std::string> notes = Manifest{.settings = settings_}.notes();
    const bool is_bitnet = bitnet::is_ternary_model(source_);
    if (settings_.ternary && !is_bitnet) {
      notes.emplace_back("Ternary weights ruin a model that was not trained for them.");
    }
    const bool prunes_blindly =
        settings_.mode == PruningMode::Random ||
        (settings_.mode == PruningMode::Magnitude && settings_.pattern.group_size == kWindowSize);
    if (settings_.prunes() && prunes_blindly) {
      notes.emplace_back(
          "Pruning at random, or to 2:4 by magnitude, ruins most models. Use --mode sparsegpt.");
    }
    if (is_bitnet && quantized_ && !is_dense_float(quantized_->first_rows().weight().dtype) &&
        settings_.prunes() && settings_.mode == PruningMode::Magnitude) {
      notes.emplace_back(
          "The source's weights all have one magnitude, so ties alone decide which go. Convert the master "
          "weights, or use --mode wanda.");
    }
    if (!is_scaled(*settings_.dtype) || settings_.compress) {
      notes.emplace_back("Upstream's runtime reads only 8-bit weights that are slid and not compressed.");
    }
    if (recipe.like && parse_manifest(*recipe.like)->opaque) {
      notes.emplace_back("The portable compressed form stands in for the manifest's cuSPARSELt blobs.");
    }
    return notes;
  }

  const Stopwatch stopwatch_{};
  const Checkpoint& source_;
  const std::unique_ptr<const ScaledRowsReader> quantized_;
  const Settings settings_;
  const uint64_t seed_;
  Plan plan_;
  /// One for each of the plan's modules.
  std::vector<Layer> layers_;
  std::set<std::string> converted_;
};

}  // namespace

std::unique_ptr<Encoder> plan(const Choices& choices, const Checkpoint& source, const Recipe& recipe) {
  return std::make_unique<SlideSparseEncoder>(source, recipe, choices);
}

}  // namespace bitfold::slidesparse
