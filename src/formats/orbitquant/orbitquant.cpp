#include "formats/orbitquant/orbitquant.h"

#include "formats/module_names.h"
#include "formats/orbitquant/manifest/artifact.h"

namespace bitfold::orbitquant {
namespace {

std::vector<OptionSpec> method_options() {
  std::vector<OptionSpec> options = config_options();
  options.push_back(
      {"--layout", "NAME", "pretrained (default), or artifact for upstream's orbitquant-v1 files too"});
  options.insert(options.end(), {rounding_option(), effort_option(), size_option(), bits_option()});
  return options;
}

class OrbitQuant final : public Format {
 public:
  const MethodInfo& info() const override {
    static const MethodInfo info = {
        .name = kMethod,
        .summary = "OrbitQuant: a rotation, then one codebook for weights and activations",
        .presets = {"w4a4", "w4a8", "w2a4", "w3a3", "w6a6", "w8a8"},
        .options = method_options(),
        .own_files = {kManifestFile, kConfigFile, kIndexFile, kCodebooksFile, kRotationsFile, kPromptsFile,
                      kSummaryFile},
    };
    return info;
  }

  std::unique_ptr<Reader> open(const Checkpoint& checkpoint) const override {
    return orbitquant::open(checkpoint);
  }

  std::optional<Description> describe(const JsonView& json) const override {
    const std::optional<Manifest> manifest = parse_manifest(json);
    if (!manifest) return std::nullopt;
    Description description = describe_modules(manifest->modules, manifest->config);
    for (const char* key : {"kept_precision", "skipped_modules"}) {
      if (json.has(key)) note_what_stays_dense(json.at(key).strings(), description);
    }
    return description;
  }

  Planner configure(const std::string& preset, const Options& options) const override {
    return std::bind_front(plan, parse_choices(preset, options));
  }
};

}  // namespace

const Format& format() {
  static const OrbitQuant instance;
  return instance;
}

}  // namespace bitfold::orbitquant
