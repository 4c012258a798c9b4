#include "formats/gguf/gguf.h"

#include <algorithm>

#include "formats/bitnet/bitnet.h"
#include "formats/gguf/encoder.h"
#include "formats/gguf/reader.h"

namespace bitfold::gguf {
namespace {

class Gguf final : public Format {
 public:
  const MethodInfo& info() const override {
    static const MethodInfo info = {
        .name = std::string(kMethod),
        .summary = "one file for llama.cpp, in any of its types; about 4.5 bits by default",
        .presets = {"Q4_K_M", "Q8_0", "Q6_K", "Q5_K_M", "IQ4_NL", "IQ3_S", "IQ2_M", "BF16"},
        .options = {size_option(),
                    bits_option(),
                    effort_option(),
                    set_option(),
                    {"--pure", "", "Give every matrix the named block type"}},
    };
    return info;
  }

  std::unique_ptr<Reader> open(const Checkpoint& checkpoint) const override { return gguf::open(checkpoint); }

  std::optional<Description> describe(const JsonView& manifest) const override {
    if (!manifest.has("gguf_types")) return std::nullopt;
    Description description{.method = info().name};
    for (const auto& [name, type] : manifest.at("gguf_types").members())
      description.modules.push_back({.name = name, .scheme = type.string()});
    return description;
  }

  Planner configure(const std::string& preset, const Options& options) const override {
    return std::bind_front(plan, parse_choices(preset, options));
  }

  /// Eight bits lose next to nothing, and ternary weights are the model itself.
  bool takes_quantized(const Checkpoint& source) const override {
    const std::unique_ptr<Reader> own = gguf::open(source);
    if (!own) return bitnet::open(source) != nullptr;
    return std::ranges::all_of(own->description().modules,
                               [](const CompressedModule& module) { return module.bits_per_weight() >= 8; });
  }
};

}  // namespace

const Format& format() {
  static const Gguf instance;
  return instance;
}

Method repacking() {
  Method method(format());
  method.plan = plan_repacking;
  method.keeps_codes = true;
  return method;
}

}  // namespace bitfold::gguf
