#include "formats/slidesparse/slidesparse.h"

#include "formats/module_names.h"
#include "formats/slidesparse/module_converter.h"
#include "formats/slidesparse/reader.h"

namespace bitfold::slidesparse {
namespace {

CompressedModule describe_layer(const Manifest& report, const Layer& layer) {
  CompressedModule module{
      .name = layer.module, .scheme = report.settings.scheme(), .dense_shape = {layer.rows, layer.columns}};
  if (report.settings.dtype && !report.opaque) module.tensors = output_tensors(report.settings, layer);
  return module;
}

class SlideSparse final : public Format {
 public:
  const MethodInfo& info() const override {
    static const MethodInfo info = {
        .name = std::string(kMethod),
        .summary = "SlideSparse: two zeros in every L weights, slid into 2:4; ternary for BitNet",
        .presets = {"2:8", "2:6", "2:4", "2:2"},
        .options = {{"--Z", "N", "Zeros in each group: 2"},
                    {"--L", "N", "Size of a group: even, from 2 (no pruning) to 64"},
                    {"--mode", "NAME", "What to prune by: magnitude (default), random, wanda or sparsegpt"},
                    effort_option(),
                    {"--bitnet", "", "Round to -1, 0 and 1, although the model is not BitNet"},
                    {"--output-dtype", "TYPE", "int8 (default), fp8_e4m3, bf16, f16 or f32"},
                    {"--skip-prune", "", "The source already has the pattern"},
                    {"--skip-slide", "", "Store the pruned weights in their own shape"},
                    {"--compress", "", "Store only the two weights of each window, and their lanes"}},
        .own_files = {kConfigFile, kReportFile},
    };
    return info;
  }

  std::unique_ptr<Reader> open(const Checkpoint& checkpoint) const override {
    return slidesparse::open(checkpoint);
  }

  std::optional<Description> describe(const JsonView& json) const override {
    const std::optional<Manifest> manifest = parse_manifest(json);
    if (!manifest) return std::nullopt;
    Description description{.method = info().name, .notes = manifest->notes()};
    for (const Layer& layer : manifest->layers) {
      description.modules.push_back(describe_layer(*manifest, layer));
    }
    if (manifest->layers.empty()) {
      description.notes.push_back("This file lists no modules. Its scheme is " + manifest->settings.scheme() +
                                  ".");
    }
    note_what_stays_dense(manifest->skipped, description);
    return description;
  }

  Planner configure(const std::string& preset, const Options& options) const override {
    return std::bind_front(plan, parse_choices(preset, options));
  }

  bool takes_quantized(const Checkpoint& source) const override {
    const std::unique_ptr<SlideSparseReader> own = slidesparse::open(source);
    return own ? !own->is_rearranged() : open_source(source) != nullptr;
  }
};

}  // namespace

const Format& format() {
  static const SlideSparse instance;
  return instance;
}

}  // namespace bitfold::slidesparse
