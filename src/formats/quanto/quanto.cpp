#include "formats/quanto/quanto.h"

#include "formats/quanto/reader.h"
#include "formats/quanto/shapes.h"

namespace bitfold::quanto {
namespace {

class Quanto final : public Format {
 public:
  const MethodInfo& info() const override {
    static const MethodInfo info = {
        .name = "quanto",
        .summary = "optimum-quanto: int8 or float8 by rows, int4 or int2 by groups",
        .presets = {"qint8", "qint4", "qint2", "qfloat8"},
        .options = {{"--weights", "TYPE",
                     "qint8, qint4, qint2, qfloat8 (e4m3fn), qfloat8_e4m3fnuz or qfloat8_e5m2"},
                    {"--activations", "TYPE", "none (default), or an 8-bit type, which calibrates"},
                    {"--optimizer", "NAME", "absmax at 8 bits; max (default) or hqq below"},
                    {"--quantize-head", "", "Quantize the output head too"},
                    rounding_option(),
                    effort_option(),
                    size_option(),
                    bits_option(),
                    set_option()},
        .own_files = {kMapFiles[0], kMapFiles[1], kShapesFile},
    };
    return info;
  }

  std::unique_ptr<Reader> open(const Checkpoint& checkpoint) const override {
    std::optional<Contents> contents = find_contents(checkpoint);
    return contents ? std::make_unique<QuantoReader>(checkpoint, std::move(*contents)) : nullptr;
  }

  std::optional<Description> describe(const JsonView& manifest) const override {
    const std::optional<Map> map = parse_map(manifest);
    return map ? std::optional(describe_map(*map)) : std::nullopt;
  }

  Planner configure(const std::string& preset, const Options& options) const override {
    return std::bind_front(plan, parse_choices(preset, options));
  }
};

}  // namespace

const Format& format() {
  static const Quanto instance;
  return instance;
}

}  // namespace bitfold::quanto
