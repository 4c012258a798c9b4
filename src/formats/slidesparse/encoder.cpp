#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "base/stopwatch.h"
#include "formats/slidesparse/contents.h"
#include "formats/slidesparse/model_config.h"
#include "formats/slidesparse/module_converter.h"
#include "formats/slidesparse/slidesparse.h"

namespace bitfold::slidesparse {
namespace {

/// A mixture's router is tiny, and every choice of expert hangs on it.
bool is_router(const Module& module) {
  return module.name.ends_with(".gate") || module.name.ends_with(".router");
}

Calibration calibration_for(const Settings& settings) {
  if (!settings.prunes()) return Calibration::None;
  return settings.mode == "sparsegpt" ? Calibration::Hessian
         : settings.mode == "wanda"   ? Calibration::Norms
                                      : Calibration::None;
}

class SlideSparseEncoder final : public Encoder {
 public:
  SlideSparseEncoder(const Checkpoint& source, const Recipe& recipe)
      : source_(source),
        quantized_(read_contents(source)),
        settings_(choose_settings(source, quantized_, recipe)),
        seed_(recipe.seed) {
    plan_.description = {.method = std::string(kMethod), .notes = notes(recipe)};
    plan_.sharding = Sharding::LikeSource;
    plan_.calibration = calibration_for(settings_);
    const auto takes = [&](const Module& module) {
      return quantized_ ? quantized(module.name) != nullptr
                        : module.kind == ModuleKind::Linear && !is_router(module);
    };
    for (const Module& module : select_modules(source, recipe, takes)) add(module);
    require_all_bitnet_modules();
  }

  const Plan& plan() const override { return plan_; }

  ModuleOutcome encode(size_t index, const EncodeContext& context) override {
    const Module& module = plan_.sources[index];
    // Rows count up from a module's seed, so modules lie far apart.
    const uint64_t seed = seed_ * 0x9E3779B97F4A7C15 + (uint64_t{index} << 32);
    const ConversionOutcome outcome =
        convert_module({settings_, module, quantized(module.name), seed}, context);
    layers_[index].sparse_share = outcome.sparse_share;
    return {.notes = outcome.notes};
  }

  void finish(const fs::path& folder) override {
    OutputWeights weights{.dtype = *settings_.dtype,
                          .one_scale = plan_.description.modules.front().tensors.back().elements() == 1};
    for (const Module& module : classify_modules(source_)) {
      const bool is_linear = module.kind == ModuleKind::Linear || module.kind == ModuleKind::Head;
      if (is_linear && !converted_.contains(module.name) && is_dense_float(module.weight->dtype)) {
        weights.ignored.push_back(module.name);
      }
    }
    update_model_config(folder, source_, weights);
    write_manifests(folder, settings_, source_, layers_, stopwatch_.seconds());
  }

 private:
  const StoredMatrix* quantized(const std::string& module) const {
    return quantized_ ? quantized_->find(module) : nullptr;
  }

  void require_convertible(const Module& module) const {
    const Tensor& weight = *module.weight;
    if (module.kind != ModuleKind::Linear && module.kind != ModuleKind::Head) {
      weight.fail(
          fmt::format("is of kind {}, and SlideSparse stores only linear modules", kind_name(module.kind)),
          "leave it out of --include");
    }
    if (!quantized_) {
      weight.expect_dense_float();
    } else if (const DType dtype = quantized_->matrices.front().weight().dtype;
               quantized(module.name) == nullptr || weight.dtype != dtype) {
      weight.fail(fmt::format("is not one of the source's {} modules", dtype_name(dtype)),
                  "leave it out, or convert the dense model");
    }
  }

  void add(const Module& module) {
    require_convertible(module);
    converted_.insert(module.name);
    const StoredMatrix* matrix = quantized(module.name);
    const Layer& layer =
        layers_.emplace_back(Layer{module.name, matrix != nullptr ? matrix->rows() : module.out_features(),
                                   module.in_features(), module.weight});
    std::vector<TensorSpec> tensors = output_tensors(settings_, layer);
    if (matrix != nullptr && matrix->stored_scales() != nullptr) {
      tensors.back() = *matrix->stored_scales();
      if (matrix->scale_divides()) tensors.back().dtype = DType::F32;  // to hold the reciprocal
    }
    plan_.add(module, settings_.scheme(), std::move(tensors));
    plan_.description.modules.back().dense_shape = {layer.rows, layer.columns};
  }

  /// The output's config could not say that the others are still packed, or still to be rounded.
  void require_all_bitnet_modules() const {
    if (!quantized_) return;
    for (const StoredMatrix& matrix : quantized_->matrices) {
      if (matrix.is_bitnet() && !converted_.contains(matrix.name())) {
        matrix.weight().fail("is ternary like the rest, and cannot be left as it is", "convert every module");
      }
    }
  }

  std::vector<std::string> notes(const Recipe& recipe) const {
    std::vector<std::string> notes = Manifest{.settings = settings_}.notes();
    const bool bitnet = is_bitnet_model(source_);
    if (settings_.ternary && !bitnet) {
      notes.emplace_back("Ternary weights ruin a model that was not trained for them.");
    }
    if (bitnet && quantized_ && !is_dense_float(quantized_->matrices.front().weight().dtype) &&
        settings_.prunes() && settings_.mode == "magnitude") {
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
  const std::optional<Contents> quantized_;
  const Settings settings_;
  const uint64_t seed_;
  Plan plan_;
  /// One for each of the plan's modules.
  std::vector<Layer> layers_;
  std::set<std::string> converted_;
};

}  // namespace

std::unique_ptr<Encoder> plan(const Checkpoint& source, const Recipe& recipe) {
  return std::make_unique<SlideSparseEncoder>(source, recipe);
}

}  // namespace bitfold::slidesparse
