#include "formats/compressed_tensors/compressed_tensors.h"

#include <algorithm>

#include "base/strings.h"
#include "bitfold/error.h"
#include "formats/compressed_tensors/encoder.h"

namespace bitfold::compressed_tensors {
namespace {

std::optional<Scheme> scheme_named(std::string_view name) {
  if (name == "w4a16" || name == "w8a16") return Scheme{.bits = name == "w4a16" ? 4U : 8U, .is_packed = true};
  if (name == "w8a8" || name == "fp8") return Scheme{.dtype = name == "fp8" ? DType::F8_E4M3 : DType::I8};
  return std::nullopt;
}

/// The manifest is a config, or its `quantization_config`. Nothing for another method's.
std::optional<std::string> scheme_name_in(const JsonView& manifest) {
  const JsonView config = manifest.find("quantization_config").value_or(manifest);
  if (!config.is_object() || config.string_or("quant_method", "") != kMethod) return std::nullopt;
  const auto groups = config.at("config_groups").members();
  if (groups.empty()) config.at("config_groups").fail("is empty", "name another manifest");
  const JsonView& group = groups.front().second;
  const std::string bits = std::to_string(group.at("weights").count_or("num_bits", 8));
  if (group.at("weights").string_or("type", "int") == "float") return "fp" + bits;
  return 'w' + bits + 'a' +
         std::to_string(group.has("input_activations") ? group.at("input_activations").count_or("num_bits", 8)
                                                       : 16);
}

class CompressedTensors final : public Format {
 public:
  const MethodInfo& info() const override {
    static const MethodInfo info = {
        .name = std::string(kMethod),
        .summary = "for transformers and vLLM: grouped integers, or 8 bits by rows",
        .presets = {"w4a16", "w8a16", "w8a8", "fp8"},
        .options = {effort_option(), size_option(), bits_option(), set_option()}};
    return info;
  }

  std::unique_ptr<Reader> open(const Checkpoint& checkpoint) const override {
    return compressed_tensors::open(checkpoint);
  }

  std::optional<Description> describe(const JsonView& manifest) const override {
    const std::optional<std::string> scheme = scheme_name_in(manifest);
    if (!scheme) return std::nullopt;
    return Description{.method = info().name,
                       .notes = {"This file lists no modules. Its scheme is " + *scheme + "."}};
  }

  Planner configure(const std::string& preset, const Options& options) const override {
    const std::string fix = "use one of: " + join(info().presets);
    const std::optional<Scheme> named = scheme_named(ascii_lower(preset));
    if (!preset.empty() && !named)
      throw UsageError("--method compressed-tensors:" + preset, "there is no such scheme", fix);
    const std::optional<Effort> effort = parse_effort(options);
    if (named && is_float8(named->dtype) && effort > Effort::None)
      options.fail("--effort", "fp8 is always rounded to nearest", "leave it out");
    const WidthChoices widths = parse_widths(options, {"w4a16", "w8a16"});
    refuse_preset(widths, info().name, preset);

    return [=](const Checkpoint& source, const Recipe& recipe) {
      const std::string imitated = recipe.like ? *scheme_name_in(*recipe.like) : "w4a16";
      const std::optional<Scheme> scheme = named ? named : scheme_named(imitated);
      if (!scheme) recipe.like->fail("has the scheme " + imitated + ", which bitfold does not write", fix);
      return plan({*scheme, effort, widths}, source, recipe);
    };
  }
};

}  // namespace

const Format& format() {
  static const CompressedTensors instance;
  return instance;
}

}  // namespace bitfold::compressed_tensors
