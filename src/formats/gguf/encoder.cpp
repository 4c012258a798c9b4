#include "formats/gguf/encoder.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "formats/gguf/block_codec.h"
#include "formats/gguf/model_writer.h"
#include "formats/gguf/reader.h"
#include "quantize/guessed_costs.h"
#include "quantize/reordering.h"

namespace bitfold::gguf {
namespace {

bool is_written(Type type) { return info_of(type).dense || codec_of(type).pack != nullptr; }

template <class Entries, class TypeOf>
std::string written_names(const Entries& entries, TypeOf type_of) {
  std::vector<std::string> names;
  for (const auto& entry : entries) {
    if (is_written(std::invoke(type_of, entry))) names.emplace_back(entry.name);
  }
  return join(names);
}

Type written_type(std::string_view name, std::string_view origin) {
  const TypeInfo* type = find_type(name);
  if (type != nullptr && is_written(type->type)) return type->type;
  throw UsageError(origin, fmt::format("{} is not a block type that bitfold writes", printable(name)),
                   "use one of: " + written_names(kTypes, &TypeInfo::type));
}

/// Of each size, the type that loses the least. llama.cpp has tuned kernels for all of them.
constexpr std::array kBudgetTypes = {Type::Q8_0,    Type::Q6_K,  Type::Q5_1,   Type::Q5_K,   Type::Q5_0,
                                     Type::Q4_1,    Type::Q4_K,  Type::IQ4_NL, Type::IQ4_XS, Type::IQ3_S,
                                     Type::IQ3_XXS, Type::IQ2_S, Type::IQ2_XS, Type::IQ2_XXS};

class GgufEncoder final : public ModelWriter {
 public:
  GgufEncoder(const Choices& choices, const Checkpoint& source, const Recipe& recipe) : ModelWriter(source) {
    const Mix& mix = choose_mix(choices, recipe);
    const Type usual = choices.pure.value_or(mix.usual);
    const bool is_exact =
        reader() != nullptr && reader()->description().method != kMethod;  // ternary already
    Plan& plan = mutable_plan();
    plan.effort = choose_effort(choices.effort, (info_of(usual).bits() < 8 || choices.budget) && !is_exact,
                                source, recipe, plan.description);
    plan.folding = Folding::ForWeights;
    const bool calibrates = plan.effort != Effort::None;
    const bool names_types = choices.mix != nullptr || recipe.like;
    if (choices.budget || (!names_types && plan.effort >= Effort::Normal))
      plan.budget = choices.budget.value_or(Budget{});

    Pins pins(matrices().size());
    for (const auto& [pattern, type] : choices.fixed) fix(pattern, type, pins);
    keep_dense(recipe, pins);
    // Nothing is better than the codes that the model was published with.
    for (size_t i = 0; i < pins.size(); ++i) {
      if (is_float4(i) && !choices.pure && !info_of(usual).dense) pins[i] = pins[i].value_or(Type::MXFP4);
    }
    std::vector<Type> types;
    for (const NamedModule& matrix : matrices())
      types.push_back(choices.pure.value_or(type_in_mix(mix, matrix, mix_context(calibrates))));
    if (recipe.like && choices.mix == nullptr) imitate(*recipe.like, types);
    for (size_t i = 0; i < types.size(); ++i) {
      const auto allotted = recipe.widths.find(matrices()[i].module);
      types[i] =
          pins[i].value_or(allotted != recipe.widths.end() ? find_type(allotted->second)->type : types[i]);
    }
    fit_widths(types);
    note_unblocked();
    lay_out(types, plan.budget ? nullptr : &mix);
    if (plan.budget && recipe.widths.empty()) offer_widths(pins);

    for (size_t i = 0; i < types.size(); ++i) {
      const Role role = matrices()[i].role;
      const bool is_reached =
          role != Role::LayerEmbedding && (plan.effort >= Effort::Normal || role != Role::Embedding);
      const bool gains = calibrates && is_reached && !info_of(types[i]).dense && !keeps_codes(i);
      gains ? void(plan.calibration = Calibration::Hessian)
            : void(plan.uncalibrated.insert(matrices()[i].module));
    }
    if (info_of(usual).name.starts_with("TQ") && !is_exact)
      plan.description.notes.emplace_back("Ternary weights ruin a model that was not trained for them.");
  }

  ModuleOutcome encode(size_t matrix, const EncodeContext& context) override {
    const CodedMatrix weights =
        context.target != nullptr ? dense_matrix(*context.target) : read(matrix, context.runtime.pool);
    if (info_of(type(matrix)).dense) {
      write_floats(matrix, weights, context);
      return {};
    }
    if (keeps_codes(matrix)) {
      copy_blocks(matrix, weights, context);
      return {};
    }
    const auto write = [&](size_t first, std::span<const BlockRow> rows) {
      write_blocks(matrix, first, rows, context.writer);
    };
    const NamedModule& names = matrices()[matrix];
    const bool is_head = names.role == Role::Embedding && mix_context(false).has_tied_head;
    const BlockRounding rounding{context.statistics,
                                 guess_costs(spec(), source(), is_head ? spec().head.module : names.module),
                                 context.rounded};
    const BlockCoding& coding = codec_of(type(matrix)).coding;
    return {.notes = names.columns.empty()
                         ? round_to_blocks(weights, coding, rounding, context.runtime, write)
                         : round_reordered(weights, names.columns, coding, rounding, context.runtime, write)};
  }

 private:
  /// The types that the user has fixed.
  using Pins = std::vector<std::optional<Type>>;

  bool keeps_codes(size_t matrix) const { return is_float4(matrix) && type(matrix) == Type::MXFP4; }

  void offer_widths(const Pins& pins) {
    std::map<Type, double> distortions;
    for (const Type offered : kBudgetTypes) distortions[offered] = distortion_of(codec_of(offered).coding);
    for (size_t i = 0; i < pins.size(); ++i) {
      std::vector<Width>& widths = mutable_plan().widths.emplace_back();
      const Shape& shape = matrices()[i].shape;
      const auto offer = [&](Type offered, double distortion) {
        widths.push_back({std::string(info_of(offered).name), shape[0] * info_of(offered).row_bytes(shape[1]),
                          distortion});
      };
      for (const auto& [offered, distortion] : distortions) {
        if (!pins[i] && fitting(offered, shape[1]) == offered) offer(offered, distortion);
      }
      if (widths.empty()) offer(type(i), 0);
      mutable_plan().alike[i] = matrices()[i].place.tensor;
    }
  }

  /// The default has about 4.5 bits. Where K blocks do not fit, their stand-ins would have 5.5.
  const Mix& choose_mix(const Choices& choices, const Recipe& recipe) const {
    if (choices.mix != nullptr) return *choices.mix;
    const Mix* imitated = recipe.like ? find_mix(recipe.like->string_or("gguf_mix", "")) : nullptr;
    if (imitated != nullptr) {
      written_type(info_of(imitated->usual).name, recipe.like->origin());
      return *imitated;
    }
    const bool takes_k_blocks = std::ranges::all_of(matrices(), [](const NamedModule& matrix) {
      return fitting(Type::Q4_K, matrix.shape.back()) == Type::Q4_K;
    });
    return *find_mix(takes_k_blocks ? "Q4_K_S" : "IQ4_NL");
  }

  /// A file of another depth gives only its mix.
  void imitate(const JsonView& manifest, std::vector<Type>& types) const {
    const JsonView listed = manifest.at("gguf_types");
    const auto starts_tensor = [](const NamedModule& matrix) { return matrix.place.first_row == 0; };
    if (std::ssize(listed.members()) != std::ranges::count_if(matrices(), starts_tensor)) return;
    for (size_t i = 0; i < types.size(); ++i) {
      if (const auto type = listed.find(matrices()[i].stem()))
        types[i] = written_type(type->string(), manifest.origin());
    }
  }

  /// By transformers' names or by the file's. One expert stands for all that share its tensor.
  std::vector<size_t> matches_of(std::string_view option, const std::string& pattern) const {
    std::set<std::string_view> tensors;
    for (const NamedModule& names : matrices()) {
      if (glob_match(pattern, names.module) || glob_match(pattern, names.stem()) ||
          glob_match(pattern, names.place.tensor))
        tensors.insert(names.place.tensor);
    }
    std::vector<size_t> matches;
    for (size_t i = 0; i < matrices().size(); ++i) {
      if (tensors.contains(matrices()[i].place.tensor)) matches.push_back(i);
    }
    if (!matches.empty()) return matches;
    throw Error(source().path().string(),
                fmt::format("{} '{}' matches none of its matrices", option, pattern),
                "a pattern covers a whole name, as in '*.mlp.*' or '*.ffn_down', and a tied head goes by the "
                "embedding's");
  }

  void fix(const std::string& pattern, Type type, Pins& types) const {
    for (const size_t matrix : matches_of("--set", pattern)) types[matrix] = type;
  }

  void keep_dense(const Recipe& recipe, Pins& types) const {
    std::vector<bool> is_chosen(types.size(), recipe.include.empty());
    for (const std::string& pattern : recipe.include) {
      for (const size_t matrix : matches_of("--include", pattern)) is_chosen[matrix] = true;
    }
    for (const std::string& pattern : recipe.exclude) {
      for (const size_t matrix : matches_of("--exclude", pattern)) is_chosen[matrix] = false;
    }
    for (size_t i = 0; i < types.size(); ++i) {
      if (is_chosen[i]) continue;
      const DType own = plan().sources[i].weight->dtype;
      types[i] = type_of(recipe.dtype.value_or(is_dense_float(own) ? own : DType::F16));
    }
  }

  void note_unblocked() {
    const auto count = std::ranges::count_if(matrices(), [](const NamedModule& matrix) {
      return info_of(fitting(Type::Q8_0, matrix.shape.back())).dense.has_value();
    });
    if (count == 0) return;
    mutable_plan().description.notes.push_back(
        fmt::format("{} of the matrices stay dense, since 32 does not divide their rows. `--method quanto` "
                    "takes any width.",
                    count));
  }

  void fit_widths(std::vector<Type>& types) {
    size_t changed = 0;
    for (size_t i = 0; i < types.size(); ++i) {
      const Type wanted = std::exchange(types[i], fitting(types[i], matrices()[i].shape.back()));
      changed += wanted != types[i] ? 1 : 0;
    }
    if (changed == 0) return;
    mutable_plan().description.notes.push_back(
        fmt::format("The blocks that were asked for do not divide the rows of {} of the matrices. Those take "
                    "the types that llama.cpp would give them.",
                    changed));
  }
};

}  // namespace

Choices parse_choices(const std::string& preset, const Options& options) {
  const WidthChoices widths = parse_widths(options);
  refuse_preset(widths, "gguf", preset);
  Choices choices{.effort = parse_effort(options), .budget = widths.budget};
  const std::string origin = "--method gguf:" + preset;
  if (!preset.empty()) {
    choices.mix = find_mix(preset);
    if (choices.mix == nullptr || !is_written(choices.mix->usual)) {
      throw UsageError(origin, "bitfold writes no such type",
                       "use one of: " + written_names(all_mixes(), &Mix::usual));
    }
  }
  if (options.has("--pure")) {
    if (preset.empty()) options.fail("--pure", "it needs a type", "add one, as in --method gguf:Q4_K");
    choices.pure = written_type(preset, origin + " --pure");
  }
  for (const auto& [pattern, type] : widths.fixed)
    choices.fixed.emplace_back(pattern, written_type(type, fmt::format("--set {}={}", pattern, type)));
  return choices;
}

std::unique_ptr<Encoder> plan(const Choices& choices, const Checkpoint& source, const Recipe& recipe) {
  return std::make_unique<GgufEncoder>(choices, source, recipe);
}

}  // namespace bitfold::gguf
