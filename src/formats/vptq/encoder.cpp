#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "formats/loader_notes.h"
#include "formats/vptq/quantizer.h"
#include "formats/vptq/request.h"
#include "formats/vptq/vptq.h"
#include "weights/bit_fields.h"

namespace bitfold::vptq {
namespace {

/// It has no example, since it needs a patch to start under transformers 5.
constexpr Loader kLoader = {"vptq", "llama mistral qwen2 qwen3 phi3", ""};

Matrix read_weights(const Module& module) {
  Matrix weights(module.out_features(), module.in_features());
  module.read_outputs(0, weights.values());
  for (size_t row = 0; row < weights.rows(); ++row) {
    if (!std::ranges::all_of(weights.row(row), [](float value) { return std::isfinite(value); })) {
      module.weight->fail_not_finite(row);
    }
  }
  return weights;
}

class ModuleWriter {
 public:
  ModuleWriter(const std::string& name, const Layout& layout, const TensorWriter& writer)
      : name_(name), layout_(layout), writer_(writer) {}

  void write(const QuantizedMatrix& matrix) const {
    for (const QuantizedBand& band : matrix.bands) {
      band.is_outliers ? write_outliers(band) : write_group(band, matrix.order);
    }
    write_by_column(kScalesSuffix, matrix.scales, matrix.order);
    write_by_column(kOffsetsSuffix, matrix.offsets, matrix.order);
    if (!layout_.permuted) return;
    const std::vector<uint16_t> order(matrix.order.begin(), matrix.order.end());
    writer_.write(name_ + kPermutationSuffix, 0, std::span(order));
  }

 private:
  void write_codebook(const char* suffix, const Band& band, const Matrix& centroids) const {
    writer_.write_floats(name_ + suffix, band.group * centroids.values().size(), centroids.values());
  }

  void write_outliers(const QuantizedBand& band) const {
    write_codebook(kOutlierCentroidsSuffix, band, band.codebooks.main);
    std::vector<uint16_t> indices(band.choices.size());
    std::ranges::transform(band.choices, indices.begin(), &Choice::main);
    writer_.write(name_ + kOutlierIndicesSuffix, 0, std::span(indices));
  }

  /// With no permutation to store, the one group's columns go back to their own places.
  void write_group(const QuantizedBand& band, std::span<const uint32_t> order) const {
    write_codebook(kCentroidsSuffix, band, band.codebooks.main);
    if (band.codec.residuals > 0) write_codebook(kResidualsSuffix, band, band.codebooks.residual);
    std::vector<uint32_t> words(band.vector_rows * band.packed_row_words());
    for (size_t row = 0; row < band.vector_rows; ++row) {
      for (size_t i = 0; i < band.columns; ++i) {
        const Choice choice = band.choices[row * band.columns + i];
        write_field(&words[row * band.packed_row_words()], layout_.permuted ? i : order[i],
                    band.codec.field_bits(),
                    choice.main | uint32_t{choice.residual} << band.codec.main_bits());
      }
    }
    writer_.write(name_ + kIndicesSuffix, band.group * words.size(), std::span(words));
  }

  void write_by_column(const char* suffix, std::span<const float> by_position,
                       std::span<const uint32_t> order) const {
    std::vector<float> values(order.size());
    for (size_t position = 0; position < order.size(); ++position) {
      values[order[position]] = by_position[position];
    }
    writer_.write_floats(name_ + suffix, 0, values);
  }

  const std::string& name_;
  const Layout& layout_;
  const TensorWriter& writer_;
};

/// Upstream hands an entry to a constructor, so any other key would be an error.
Json config_entry(const Layout& layout) {
  const auto pair = [](size_t outliers, size_t others) {
    const auto or_none = [](size_t size) { return size > 0 ? static_cast<int64_t>(size) : -1; };
    return Json::array({or_none(outliers), or_none(others)});
  };
  return {{"bias", layout.has_bias},
          {"enable_norm", true},
          {"enable_perm", layout.permuted},
          {"group_num", layout.groups},
          {"group_size", layout.group_columns()},
          {"in_features", layout.columns},
          {"indices_as_float", false},
          {"is_indice_packed", true},
          {"num_centroids", pair(layout.outlier_codec.centroids, layout.codec.centroids)},
          {"num_res_centroids", pair(0, layout.codec.residuals)},
          {"out_features", layout.rows},
          {"outlier_size", layout.outlier_columns},
          {"vector_lens", pair(layout.outlier_codec.vector_len, layout.codec.vector_len)}};
}

class VptqEncoder final : public Encoder {
 public:
  VptqEncoder(const Checkpoint& source, const Recipe& recipe, const Choices& choices)
      : source_(source), seed_(recipe.seed), dtype_(recipe.dtype) {
    plan_.description.method = format().info().name;
    plan_.calibration = Calibration::Hessian;
    plan_.resumable = true;
    plan_.stores_tied_head = true;
    const Request request = read_request(source, recipe, choices);
    plan_.budget = request.budget;
    if (plan_.budget) plan_.effort = Effort::Normal;
    for (size_t i = 0; i < request.modules.size(); ++i) {
      const Module& module = request.modules[i];
      layouts_.push_back(choose_layout(module, request.settings[i], recipe));
      layouts_[i].has_bias = source.find(module.name + ".bias") != nullptr;
      plan_.add(module, layouts_[i].scheme(), layouts_[i].tensors(module.name, dtype_of(module)));
    }
    add_notes(request);
    if (!kLoader.loads(source)) kLoader.advise(source, plan_);
  }

  const Plan& plan() const override { return plan_; }

  ModuleOutcome encode(size_t index, const EncodeContext& context) override {
    const Module& module = plan_.sources[index];
    const QuantizedMatrix matrix = quantize(read_weights(context.aimed(module)), *context.statistics,
                                            layouts_[index], dtype_of(module), seed_, context.runtime);
    if (!std::isfinite(*matrix.outcome.relative_loss)) {
      module.weight->fail("has values too large to quantize", "leave it dense with --exclude");
    }
    ModuleWriter(module.name, layouts_[index], context.writer).write(matrix);
    matrix.decode(context.rounded, context.runtime.pool);
    return matrix.outcome;
  }

  void finish(const fs::path& folder) override {
    Json entries = Json::object();
    for (size_t i = 0; i < layouts_.size(); ++i) {
      append_member(entries, plan_.sources[i].name, config_entry(layouts_[i]));
    }
    const std::optional<JsonView> copied = JsonView::read_if_present(folder / "config.json");
    Json config = copied ? copied->value() : Json::object();
    config["quantization_config"] = {{"quant_method", "vptq"}, {"config_for_layers", entries}};
    // transformers wants an entry for every Linear that is not listed here.
    for (const Module& module : classify_modules(source_)) {
      if (module.kind != ModuleKind::Linear || entries.contains(module.name)) continue;
      config["quantization_config"]["modules_to_not_convert"].push_back(module.name);
    }
    write_json(folder / "config.json", config);
  }

 private:
  DType dtype_of(const Module& module) const { return dtype_.value_or(module.weight->dtype); }

  Layout choose_layout(const Module& module, const Setting& setting, const Recipe& recipe) {
    const std::vector<Candidate> candidates = candidates_for(module, setting, dtype_of(module));
    std::ranges::transform(candidates, std::back_inserter(plan_.widths.emplace_back()), &Candidate::width);
    for (const auto& [layout, width] : candidates) {
      if (recipe.widths.contains(module.name) && recipe.widths.at(module.name) == width.name) return layout;
    }
    return candidates.front().layout;
  }

  void add_notes(const Request& request) {
    const auto note_modules = [&](std::string_view text, FunctionRef<bool(size_t)> concerned) {
      std::vector<std::string> names;
      for (size_t i = 0; i < layouts_.size(); ++i) {
        if (concerned(i)) names.push_back(request.modules[i].name);
      }
      if (!names.empty())
        plan_.description.notes.push_back(fmt::format("{}: {}", abridged_list(names, 2), text));
    };
    note_modules(
        "k was lowered, because the codebooks would outweigh the indices, or the residual one the main one.",
        [&](size_t i) {
          return request.settings[i].codec.centroids > 0 && layouts_[i].codec != request.settings[i].codec;
        });
    note_modules("Upstream's CUDA kernels do not take these sizes, so there only its torch path runs them.",
                 [&](size_t i) { return !upstream_has_kernel(layouts_[i].codec); });
  }

  const Checkpoint& source_;
  uint64_t seed_;
  std::optional<DType> dtype_;
  Plan plan_;
  /// One for each of the plan's modules.
  std::vector<Layout> layouts_;
};

}  // namespace

std::unique_ptr<Encoder> plan(const Choices& choices, const Checkpoint& source, const Recipe& recipe) {
  return std::make_unique<VptqEncoder>(source, recipe, choices);
}

}  // namespace bitfold::vptq
