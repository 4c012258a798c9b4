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

/// vLLM makes one matrix of each of these sets, and so needs one scheme for it.
void require_fusable(const Checkpoint& source, const std::set<std::string>& converted) {
  for (const std::string_view fused : {"q_proj k_proj v_proj", "gate_proj up_proj"}) {
    const std::vector<std::string_view> parts = split(fused, ' ');
    for (const std::string& module : converted) {
      const size_t leaf = module.rfind('.') + 1;
      if (std::ranges::count(parts, module.substr(leaf)) == 0) continue;
      for (const std::string_view part : parts) {
        const std::string partner = module.substr(0, leaf).append(part);
        if (converted.contains(partner) || source.find(partner + ".weight") == nullptr) continue;
        throw Error(source.path().string(),
                    fmt::format("{} would stay dense beside {}, and vLLM fuses the two", partner, module),
                    "compress both, or neither");
      }
    }
  }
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
    for (const Module& module : modules) add(module);
    require_fusable(source, converted_);
    require_experts_alike(source, converted_);

    if (!is_float8(scheme_.dtype) &&
        choose_effort(choices.effort, scheme_.bits < 8, source, recipe, plan_.description) != Effort::None) {
      plan_.calibration = Calibration::Hessian;
    }
    advise();
  }

  const Plan& plan() const override { return plan_; }

  ModuleOutcome encode(size_t index, const EncodeContext& context) override {
    const Module& module = plan_.sources[index];
    const std::vector<TensorSpec>& tensors = plan_.description.modules[index].tensors;
    expect_finite(*module.weight);
    if (is_float8(scheme_.dtype)) {
      encode_float8(module, tensors, context);
      return {};
    }
    const size_t width = scheme_.is_packed ? scheme_.group_columns : module.in_features();
    const BlockCoding coding{
        .layout = {.levels = scheme_.bits == 4 ? std::span<const int8_t>(kConsecutiveLevels<4>)
                                               : kConsecutiveLevels<8>,
                   .group_columns = width,
                   .block_columns = width,
                   .scale_type = scale_type_},
        .scales = BlockCoding::Scales::Positive};
    if (scheme_.is_packed) context.writer.write(tensors.back().name, 0, std::span(module.weight->shape));
    const auto write = [&](size_t first, std::span<const BlockRow> rows) {
      write_rows(tensors, first, rows, context.writer);
    };
    return {.notes = round_to_blocks(dense_matrix(*module.weight), coding, context.statistics,
                                     context.runtime, write)};
  }

  void finish(const fs::path& folder) override { write_config(folder, source_, scheme_, converted_); }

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

  void add(const Module& module) {
    module.weight->expect_dense_float();
    const size_t rows = module.out_features();
    const size_t columns = module.in_features();
    const TensorSpec scales{module.name + ScaledRows::kScaleSuffix,
                            scale_type_,
                            {rows, scheme_.is_packed ? columns / scheme_.group_columns : 1}};
    converted_.insert(module.name);
    if (!scheme_.is_packed)
      return plan_.add(module, std::string(code_type_name(scheme_.dtype)),
                       {{module.name + ".weight", scheme_.dtype, {rows, columns}}, scales});
    plan_.add(module, packed_scheme(scheme_.bits, scheme_.group_columns, columns),
              {{module.name + kPackedSuffix, DType::I32, {rows, columns * scheme_.bits / 32}},
               scales,
               {module.name + ".weight_shape", DType::I64, {2}}});
  }

  /// A scale is never zero, since loaders may divide by it.
  float usable(float scale) const {
    return std::max(scale, scale_type_ == DType::F16 ? 0x1p-24F : 0x1p-126F);
  }

  void write_rows(const std::vector<TensorSpec>& tensors, size_t first_row, std::span<const BlockRow> rows,
                  const TensorWriter& writer) const {
    std::vector<uint8_t> codes;
    std::vector<float> scales;
    for (const BlockRow& row : rows) {
      codes.insert(codes.end(), row.codes.begin(), row.codes.end());
      for (const float scale : row.scales) scales.push_back(usable(scale));
    }
    if (!scheme_.is_packed) flip_top_bits(codes);
    if (scheme_.bits == 4) {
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
  Scheme scheme_;
  DType scale_type_;
  std::set<std::string> converted_;
  Plan plan_;
};

}  // namespace

std::unique_ptr<Encoder> plan(const Choices& choices, const Checkpoint& source, const Recipe& recipe) {
  return std::make_unique<CompressedTensorsEncoder>(choices, source, recipe);
}

}  // namespace bitfold::compressed_tensors
