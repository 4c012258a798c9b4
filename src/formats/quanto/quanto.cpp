#include "formats/quanto/quanto.h"

#include "formats/quanto/map.h"

namespace bitfold::quanto {
namespace {

class Quanto final : public Format {
 public:
  const MethodInfo& info() const override {
    static const MethodInfo info = {
        .name = "quanto",
        .summary = "optimum-quanto: int8 weights with one scale a row",
        .presets = {"qint8"},
        .options = {{"--weights", "TYPE", "Weight type: qint8"},
                    {"--activations", "TYPE", "Activation type: none"},
                    {"--optimizer", "NAME", "How scales are chosen: absmax"},
                    {"--quantize-head", "", "Quantize the output head too"}},
        .own_files = {kMapFiles.begin(), kMapFiles.end()},
    };
    return info;
  }

  std::unique_ptr<Reader> open(const Checkpoint& checkpoint) const override {
    return quanto::open(checkpoint);
  }

  std::optional<Description> describe(const JsonView& manifest) const override {
    const auto entries = parse_map(manifest);
    if (!entries) return std::nullopt;
    Description description{.method = info().name,
                            .notes = {"A quanto map holds no shapes, so the sizes are unknown."}};
    for (const MapEntry& entry : *entries) {
      description.modules.push_back({.name = entry.module, .scheme = entry.scheme()});
    }
    return description;
  }

  std::unique_ptr<Encoder> plan(const Checkpoint& source, const Recipe& recipe) const override {
    return quanto::plan(source, recipe);
  }
};

}  // namespace

const Format& format() {
  static const Quanto instance;
  return instance;
}

}  // namespace bitfold::quanto
