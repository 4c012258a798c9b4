#include "formats/compressed_tensors/encoder.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/round_to_dtype.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "containers/finite.h"
#include "formats/module_names.h"
#include "formats/packed_groups.h"
#include "quantize/block_grid.h"

namespace bitfold::compressed_tensors {
namespace {

/// Those that vLLM's Marlin kernels take, the largest first.
constexpr std::array<size_t, 3> kGroupSizes = {128, 64, 32};

/// Some other classes read their Linears' weights while they are built, and a packed Linear has none.
constexpr Loader kPackedLoader = {
    kMethod,
    "llama mistral qwen2 qwen3 gemma2 gemma3_text phi3 gpt_neox opt bert roberta "
    "xlm-roberta distilbert mpnet whisper vit deit llava",
    kFromPretrained};

/// Those that vLLM makes one matrix of, with this one, and so needs one scheme for.
std::vector<std::string> fused_with(const std::string& module) {
  const size_t leaf = module.rfind('.') + 1;
  for (const std::string_view fused : {"q_proj k_proj v_proj", "gate_proj up_proj"}) {
    std::vector<std::string> names;
    for (const std::string_view part : split(fused, ' '))
      names.push_back(module.substr(0, leaf).append(part));
    if (std::ranges::count(names, module) > 0) return names;
  }
  return {module};
}

void require_fusable(const Checkpoint& source, const Schemes& schemes) {
  for (const auto& [scheme, modules] : schemes) {
    for (const std::string& module : modules) {
      for (const std::string& partner : fused_with(module)) {
        if (modules.contains(partner) || source.find(partner + ".weight") == nullptr) continue;
        throw Error(source.path().string(),
                    fmt::format("{} would be stored unlike {}, and vLLM fuses the two", partner, module),
                    "compress both alike, or neither");
      }
    }
  }
}

BlockCoding coding_of(const Scheme& scheme, size_t columns, DType scale_type) {
  const size_t width = scheme.is_packed ? scheme.group_columns : columns;
  return {.layout = {.levels = scheme.bits == 4 ? std::span<const int8_t>(kConsecutiveLevels<4>)
                                                : kConsecutiveLevels<8>,
                     .group_columns = width,
                     .block_columns = width,
                     .scale_type = scale_type},
          .scales = BlockCoding::Scales::Positive};
}

std::string width_name(const Scheme& scheme) {
  return fmt::format("{}/{}", scheme.bits, scheme.group_columns);
}

/// Of a module that a manifest's group names.
std::optional<Scheme> scheme_by_name(const JsonView& manifest, const std::string& module) {
  for (const auto& [name, group] :
       manifest.find("quantization_config").value_or(manifest).at("config_groups").members()) {
    if (!group.has("targets") || std::ranges::count(group.at("targets").strings(), module) == 0) continue;
    const Scheme scheme{.bits = group.at("weights").count_or("num_bits", 8),
                        .is_packed = true,
                        .group_columns = group.at("weights").count_or("group_size", 0)};
    if ((scheme.bits == 4 || scheme.bits == 8) && std::ranges::count(kGroupSizes, scheme.group_columns) > 0)
      return scheme;
    group.fail("is a scheme that bitfold does not write", "use --method compressed-tensors");
  }
  return std::nullopt;
}

class CompressedTensorsEncoder final : public Encoder {
 public:
  CompressedTensorsEncoder(const Choices& choices, const Checkpoint& source, const Recipe& recipe)
      : source_(source), scheme_(choices.scheme), scale_type_(recipe.dtype.value_or(main_dtype(source))) {
    if (!source.config())
      throw Error(source.path().string(),
                  "it has no config.json, where compressed-tensors describes its weights",
                  "use --method quanto");
    plan_.description.method = kMethod;
    std::vector<std::string> narrow;
    std::vector<Module> modules = select_modules(source, recipe, [](const Module& module) {
      return module.kind == ModuleKind::Linear && !names_router(module.name);
    });
    for (const Module& module : modules) require_storable(source, module);
    std::erase_if(modules, [&](const Module& module) {
      if (!scheme_.is_packed || module.in_features() % kGroupSizes.back() == 0) return false;
      narrow.push_back(module.name);
      return true;
    });
    if (modules.empty())
      throw Error(source.path().string(), "groups of 32 divide none of its modules' rows",
                  "use compressed-tensors:w8a8 or fp8");
    note_what_stays_dense(narrow, plan_.description);
    if (scheme_.is_packed) choose_group_size(modules);
    choices.widths.require_matches(source, modules);
    plan_.budget = choices.widths.budget;
    std::set<std::string> converted;
    for (const Module& module : modules) {
      add(module, choose_scheme(module, choices.widths, recipe));
      converted.insert(module.name);
    }
    require_fusable(source, modules_by_scheme_);
    require_experts_alike(source, converted);

    if (!is_float8(scheme_.dtype))
      plan_.effort =
          choose_effort(choices.effort, scheme_.bits < 8 || plan_.budget, source, recipe, plan_.description);
    if (plan_.effort != Effort::None) plan_.calibration = Calibration::Hessian;
    plan_.folding = Folding::ForWeights;
    advise();
  }

  const Plan& plan() const override { return plan_; }

  ModuleOutcome encode(size_t index, const EncodeContext& context) override {
    const Module module = context.aimed(plan_.sources[index]);
    const std::vector<TensorSpec>& tensors = plan_.description.modules[index].tensors;
    expect_finite(*module.weight);
    if (is_float8(scheme_.dtype)) {
      encode_float8(module, tensors, context);
      return {};
    }
    const BlockCoding coding = coding_of(schemes_[index], module.in_features(), scale_type_);
    if (scheme_.is_packed) context.writer.write(tensors.back().name, 0, std::span(module.weight->shape));
    const auto write = [&](size_t first, std::span<const BlockRow> rows) {
      write_rows(schemes_[index].bits, tensors, first, rows, context.writer);
    };
    return {.notes = round_to_blocks(dense_matrix(*module.weight), coding,
                                     {.statistics = context.statistics, .rounded = context.rounded},
                                     context.runtime, write)};
  }

  void finish(const fs::path& folder) override { write_config(folder, source_, modules_by_scheme_); }

 private:
  void advise() {
    (scheme_.is_packed ? kPackedLoader : kLoader).advise(source_, plan_);
    if (has_side_file(source_.folder(), "modules.json")) {
      plan_.description.notes.emplace_back(
          "sentence-transformers cannot run this format. Load the model with transformers and pool its "
          "states, or use `bitfold export`.");
    }
  }

  void choose_group_size(const std::vector<Module>& modules) {
    scheme_.group_columns = *std::ranges::find_if(kGroupSizes, [&](size_t size) {
      return std::ranges::all_of(modules,
                                 [&](const Module& module) { return module.in_features() % size == 0; });
    });
    const auto suits_marlin = [](const Module& module) {
      return module.in_features() % 128 == 0 && module.out_features() % 64 == 0;
    };
    if (std::ranges::all_of(modules, suits_marlin)) return;
    plan_.description.notes.emplace_back(
        "vLLM's Marlin kernels want inputs in multiples of 128 and outputs of 64, which some of this model's "
        "layers lack.");
  }

  Scheme choose_scheme(const Module& module, const WidthChoices& widths, const Recipe& recipe) {
    if ((widths.budget || !widths.fixed.empty()) && (!scheme_.is_packed || has_fused_experts(source_))) {
      throw Error(source_.path().string(),
                  "compressed-tensors mixes only w4a16 and w8a16, and not in a mixture of experts",
                  "leave out --size, --bits and --set, or use --method quanto");
    }
    Scheme scheme = scheme_;
    if (recipe.like && scheme_.is_packed) {
      const std::optional<Scheme> imitated = scheme_by_name(*recipe.like, module.name);
      if (imitated && module.in_features() % imitated->group_columns == 0) scheme = *imitated;
    }
    const std::optional<std::string> fixed = widths.fixed_type(module.name);
    if (fixed) scheme.bits = fixed == "w4a16" ? 4 : 8;
    if (!widths.budget) return scheme;

    plan_.alike[plan_.widths.size()] = fused_with(module.name).front();
    std::vector<Width>& offered = plan_.widths.emplace_back();
    for (const Scheme& each : fixed ? std::vector{scheme} : schemes_for(module)) {
      if (!distortions_.contains(each)) distortions_[each] = distortion_of(coding_of(each, 0, scale_type_));
      offered.push_back({width_name(each), total_bytes(tensors_of(module, each)), distortions_[each]});
      if (recipe.widths.contains(module.name) && recipe.widths.at(module.name) == offered.back().name)
        scheme = each;
    }
    return scheme;
  }

  /// At 8 bits, smaller groups gain nothing.
  static std::vector<Scheme> schemes_for(const Module& module) {
    std::vector<Scheme> schemes;
    for (const size_t size : kGroupSizes) {
      if (module.in_features() % size == 0)
        schemes.push_back({.bits = 4, .is_packed = true, .group_columns = size});
    }
    schemes.push_back({.bits = 8, .is_packed = true, .group_columns = schemes.front().group_columns});
    return schemes;
  }

  std::vector<TensorSpec> tensors_of(const Module& module, const Scheme& scheme) const {
    const size_t rows = module.out_features();
    const size_t columns = module.in_features();
    const TensorSpec scales{module.name + ScaledRows::kScaleSuffix,
                            scale_type_,
                            {rows, scheme.is_packed ? columns / scheme.group_columns : 1}};
    if (!scheme.is_packed) return {{module.name + ".weight", scheme.dtype, {rows, columns}}, scales};
    return {{module.name + kPackedSuffix, DType::I32, {rows, columns * scheme.bits / 32}},
            scales,
            {module.name + ".weight_shape", DType::I64, {2}}};
  }

  void add(const Module& module, const Scheme& scheme) {
    module.weight->expect_dense_float();
    schemes_.push_back(scheme);
    modules_by_scheme_[scheme].insert(module.name);
    plan_.add(module,
              scheme.is_packed ? packed_scheme(scheme.bits, scheme.group_columns, module.in_features())
                               : std::string(code_type_name(scheme.dtype)),
              tensors_of(module, scheme));
  }

  /// A scale is never zero, since loaders may divide by it.
  float usable(float scale) const {
    return std::max(scale, scale_type_ == DType::F16 ? 0x1p-24F : 0x1p-126F);
  }

  void write_rows(size_t bits, const std::vector<TensorSpec>& tensors, size_t first_row,
                  std::span<const BlockRow> rows, const TensorWriter& writer) const {
    std::vector<uint8_t> codes;
    std::vector<float> scales;
    for (const BlockRow& row : rows) {
      codes.insert(codes.end(), row.codes.begin(), row.codes.end());
      for (const float scale : row.scales) scales.push_back(usable(scale));
    }
    if (!scheme_.is_packed) flip_top_bits(codes);
    if (bits == 4) {
      for (size_t i = 0; i < codes.size() / 2; ++i)
        codes[i] = static_cast<uint8_t>(codes[2 * i] | codes[2 * i + 1] << 4);
      codes.resize(codes.size() / 2);
    }
    writer.write(tensors[0].name, first_row * codes.size() / rows.size(), std::span(codes));
    writer.write_floats(tensors[1].name, first_row * tensors[1].columns(), scales);
  }

  void encode_float8(const Module& module, const std::vector<TensorSpec>& tensors,
                     const EncodeContext& context) const {
    const size_t columns = module.in_features();
    context.runtime.pool.for_each_run(
        module.out_features(), rows_per_chunk(module), [&](size_t first, size_t count) {
          Matrix rows(count, columns);
          module.read_outputs(first, rows.values());
          std::vector<float> scales(count);
          for (size_t row = 0; row < count; ++row) {
            const float peak = magnitude_range(DType::F32, std::as_bytes(rows.row(row))).largest;
            scales[row] = usable(round_to_dtype(scale_type_, peak / largest_code(scheme_.dtype)));
            for (float& weight : rows.row(row)) weight /= scales[row];
          }
          std::vector<std::byte> codes(count * columns);
          narrow_to_codes(scheme_.dtype, rows.values(), codes.data());
          context.writer.write_bytes(tensors[0].name, first * columns, codes);
          context.writer.write_floats(tensors[1].name, first, scales);
        });
  }

  const Checkpoint& source_;
  /// The usual one. Packed modules may differ from it in bits and groups.
  Scheme scheme_;
  DType scale_type_;
  std::vector<Scheme> schemes_;
  Schemes modules_by_scheme_;
  std::map<Scheme, double> distortions_;
  Plan plan_;
};

}  // namespace

std::unique_ptr<Encoder> plan(const Choices& choices, const Checkpoint& source, const Recipe& recipe) {
  return std::make_unique<CompressedTensorsEncoder>(choices, source, recipe);
}

}  // namespace bitfold::compressed_tensors
