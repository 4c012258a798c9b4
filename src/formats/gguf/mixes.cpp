#include "formats/gguf/mixes.h"

#include <algorithm>

#include "base/strings.h"

namespace bitfold::gguf {
namespace {

using enum Type;

constexpr auto kMixes = std::to_array<Mix>(
    {{"Q4_K_M", 15, Q4_K},  {"Q4_K_S", 14, Q4_K},     {"Q8_0", 7, Q8_0},      {"Q6_K", 18, Q6_K},
     {"Q5_K_M", 17, Q5_K},  {"Q5_K_S", 16, Q5_K},     {"Q5_1", 9, Q5_1},      {"Q5_0", 8, Q5_0},
     {"Q4_1", 3, Q4_1},     {"Q4_0", 2, Q4_0},        {"IQ4_NL", 25, IQ4_NL}, {"IQ4_XS", 30, IQ4_XS},
     {"MXFP4", 38, MXFP4},  {"Q3_K_M", 12, Q3_K},     {"Q3_K_L", 13, Q3_K},   {"Q3_K_S", 11, Q3_K},
     {"IQ3_S", 26, IQ3_S},  {"IQ3_M", 27, IQ3_S},     {"IQ3_XS", 22, IQ3_S},  {"IQ3_XXS", 23, IQ3_XXS},
     {"Q2_K", 10, Q2_K},    {"Q2_K_S", 21, Q2_K},     {"IQ2_M", 29, IQ2_S},   {"IQ2_XS", 20, IQ2_XS},
     {"IQ2_S", 28, IQ2_XS}, {"IQ2_XXS", 19, IQ2_XXS}, {"TQ2_0", 37, TQ2_0},   {"TQ1_0", 36, TQ1_0},
     {"IQ1_M", 31, IQ1_M},  {"IQ1_S", 24, IQ1_S},     {"BF16", 32, BF16},     {"F16", 1, F16},
     {"F32", 0, F32}});

enum class When {
  Always,
  FirstTwo,
  FirstFour,
  FirstSixteenth,
  FirstEighth,
  Middle,    ///< all but the first and the last eighth of the layers
  Favoured,  ///< those eighths, and every third layer between
  FewKeys,   ///< four or more queries share a key
};

enum class Calibrated { Either, Yes, No };

struct Rule {
  std::string_view mixes;
  Role role;
  Type type;
  When when = When::Always;
  Calibrated calibrated = Calibrated::Either;
};

/// The first that applies decides. A tied embedding counts as the head, and a fused projection as the values.
constexpr auto kRules = std::to_array<Rule>({
    {"Q8_0 MXFP4", Role::Head, Q8_0},
    {"IQ2_XXS IQ2_XS IQ2_S IQ2_M IQ3_XXS", Role::Head, Q5_K},

    {"IQ2_XXS IQ2_XS", Role::Embedding, Q2_K},
    {"IQ2_S IQ2_M IQ3_XXS", Role::Embedding, IQ3_S},
    {"TQ1_0 TQ2_0", Role::Embedding, Q4_K},
    {"MXFP4", Role::Embedding, Q8_0},

    {"IQ3_XS", Role::Query, IQ3_XXS},
    {"IQ3_XXS", Role::Query, IQ2_S},
    {"IQ3_XS", Role::Key, IQ3_XXS},
    {"IQ3_XXS", Role::Key, IQ2_S},

    {"IQ2_XXS IQ2_XS IQ2_S IQ2_M Q2_K Q2_K_S IQ3_XXS IQ3_XS IQ3_S", Role::Value, Q4_K, When::FewKeys},
    {"IQ2_XXS IQ2_XS", Role::Value, Q2_K},
    {"IQ2_S IQ2_M", Role::Value, IQ3_S},
    {"Q2_K", Role::Value, Q3_K},
    {"IQ3_XXS", Role::Value, IQ3_S, When::Always, Calibrated::No},
    {"Q3_K_M", Role::Value, Q5_K, When::FirstTwo},
    {"IQ3_M Q3_K_M", Role::Value, Q4_K},
    {"Q3_K_L", Role::Value, Q5_K},
    {"IQ4_NL IQ4_XS", Role::Value, Q5_K, When::FewKeys},
    {"Q4_K_S", Role::Value, Q5_K, When::FirstFour},
    {"Q4_K_M Q5_K_M", Role::Value, Q6_K, When::Favoured},

    {"IQ2_S IQ2_M IQ3_XXS", Role::AttentionOutput, IQ3_S},
    {"Q2_K", Role::AttentionOutput, Q3_K},
    {"IQ3_M Q3_K_M", Role::AttentionOutput, Q4_K},
    {"Q3_K_L", Role::AttentionOutput, Q5_K},

    {"IQ3_XS", Role::Gate, IQ3_XXS, When::Middle},
    {"IQ3_XS", Role::Up, IQ3_XXS, When::Middle},

    {"IQ2_XXS IQ2_XS", Role::Down, Q2_K, When::FirstEighth},
    {"IQ2_S IQ2_M", Role::Down, IQ3_S, When::FirstEighth},
    {"Q2_K", Role::Down, Q3_K},
    {"Q2_K_S IQ3_M", Role::Down, Q4_K, When::FirstEighth},
    {"IQ3_XXS", Role::Down, Q4_K, When::FirstEighth, Calibrated::No},
    {"IQ3_XXS", Role::Down, Q3_K, When::Always, Calibrated::No},
    {"Q3_K_M", Role::Down, Q5_K, When::FirstSixteenth},
    {"Q3_K_M", Role::Down, Q4_K},
    {"Q3_K_L", Role::Down, Q5_K},
    {"IQ4_NL IQ4_XS", Role::Down, Q5_K, When::FirstEighth, Calibrated::No},
    {"Q4_0", Role::Down, Q4_1, When::FirstEighth, Calibrated::Yes},
    {"Q5_0", Role::Down, Q5_1, When::FirstEighth, Calibrated::Yes},
    {"Q4_K_S", Role::Down, Q5_K, When::FirstEighth},
    {"Q4_K_M Q5_K_M", Role::Down, Q6_K, When::Favoured},
});

bool holds(When when, size_t layer, const MixContext& context) {
  const size_t eighth = context.layers / 8;
  const bool is_middle = layer >= eighth && layer < 7 * context.layers / 8;
  switch (when) {
    case When::FirstTwo:
      return layer < 2;
    case When::FirstFour:
      return layer < 4;
    case When::FirstSixteenth:
      return layer < context.layers / 16;
    case When::FirstEighth:
      return layer < eighth;
    case When::Middle:
      return is_middle;
    case When::Favoured:
      return !is_middle || (layer - eighth) % 3 == 2;
    case When::FewKeys:
      return context.queries_per_key >= 4;
    default:
      return true;
  }
}

template <class Entry>
const Entry* find_named(std::span<const Entry> entries, std::string_view name) {
  const auto entry =
      std::ranges::find(entries, ascii_lower(name), [](const Entry& each) { return ascii_lower(each.name); });
  return entry != entries.end() ? &*entry : nullptr;
}

}  // namespace

std::span<const Mix> all_mixes() { return kMixes; }

const Mix* find_mix(size_t file_type) {
  const auto* mix = std::ranges::find(kMixes, file_type, &Mix::file_type);
  return mix != kMixes.end() ? mix : nullptr;
}

const Mix* find_mix(std::string_view name) {
  const Mix* mix = find_named<Mix>(kMixes, name);
  const TypeInfo* type = find_type(name);
  return mix == nullptr && type != nullptr ? &mix_of(type->type) : mix;
}

const TypeInfo* find_type(std::string_view name) { return find_named<TypeInfo>(kTypes, name); }

const Mix& mix_of(Type type) { return *std::ranges::find(kMixes, type, &Mix::usual); }

Type type_in_mix(const Mix& mix, const NamedModule& matrix, const MixContext& context) {
  const TypeInfo& usual = info_of(mix.usual);
  if (usual.dense) return mix.usual;
  Role role = matrix.role == Role::Qkv ? Role::Value : matrix.role;
  if (role == Role::Embedding && context.has_tied_head) role = Role::Head;
  if (role == Role::LayerEmbedding) role = Role::Embedding;
  if (role == Role::Steps) return Q8_0;
  if (role == Role::Head && matrix.shape.back() % info_of(Q6_K).block_columns != 0) return Q8_0;

  const auto* rule = std::ranges::find_if(kRules, [&](const Rule& each) {
    return each.role == role && std::ranges::count(split(each.mixes, ' '), mix.name) > 0 &&
           holds(each.when, matrix.layer, context) &&
           each.calibrated != (context.is_calibrated ? Calibrated::No : Calibrated::Yes);
  });
  const Type type = rule != kRules.end() ? rule->type : role == Role::Head ? Q6_K : mix.usual;
  const bool is_70b = context.layers == 80 && context.queries_per_key > 1;
  return is_70b && role == Role::Value && !mix.name.starts_with("IQ2") && (type == Q3_K || type == Q4_K)
             ? Q5_K
             : type;
}

Type fitting(Type type, size_t columns) {
  if (columns % info_of(type).block_columns == 0) return type;
  if (columns % info_of(Q8_0).block_columns != 0) return F16;
  if (info_of(type).name.starts_with("IQ")) return IQ4_NL;
  return type == Q6_K ? Q8_0 : type == Q5_K ? Q5_1 : type == Q4_K ? Q5_0 : Q4_0;
}

}  // namespace bitfold::gguf
