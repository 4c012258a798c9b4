#include "formats/vptq/vptq.h"

#include <algorithm>

#include <fmt/core.h>

#include "formats/vptq/config.h"

namespace bitfold::vptq {
namespace {

/// The modules that a shared entry stands for, as the Llama family names them. Empty if that is not known.
std::vector<std::string> names_in_every_layer(const std::string& part, const JsonView& model_config) {
  static const std::map<std::string, std::string> parents = {
      {"q_proj", "self_attn"}, {"k_proj", "self_attn"}, {"v_proj", "self_attn"}, {"o_proj", "self_attn"},
      {"gate_proj", "mlp"},    {"up_proj", "mlp"},      {"down_proj", "mlp"}};
  constexpr size_t kMaxLayers = 4096;
  const size_t layers = model_config.count_or("num_hidden_layers", 0);
  std::vector<std::string> names;
  if (!parents.contains(part) || layers > kMaxLayers) return names;
  for (size_t layer = 0; layer < layers; ++layer) {
    names.push_back(fmt::format("model.layers.{}.{}.{}", layer, parents.at(part), part));
  }
  return names;
}

Description describe_config(Config config, const JsonView& model_config) {
  Description description{.method = format().info().name};
  for (const auto& [part, layout] : config.shared) {
    std::vector<std::string> names = names_in_every_layer(part, model_config);
    if (names.empty()) {
      names = {"*." + part};
      description.notes.push_back(
          fmt::format("{} stands for any number of modules, but counts as one.", names[0]));
    }
    for (const std::string& name : names) config.by_name.emplace(name, layout);
  }
  const std::string dtype_text = model_config.string_or("dtype", model_config.string_or("torch_dtype", ""));
  const DType dtype = parse_dense_float(dtype_text).value_or(DType::BF16);
  for (const auto& [name, layout] : config.by_name) {
    description.modules.push_back({.name = name,
                                   .scheme = layout.scheme(),
                                   .dense_shape = {layout.rows, layout.columns},
                                   .tensors = layout.tensors(name, dtype)});
  }
  std::ranges::sort(description.modules, precedes_in_model, &CompressedModule::name);
  return description;
}

class Vptq final : public Format {
 public:
  const MethodInfo& info() const override {
    static const MethodInfo info = {
        .name = "vptq",
        .summary = "VPTQ: learned vector codebooks",
        .presets = {"4bit", "3bit", "v4-k256-256"},
        .options = {{"--bits", "B",
                     "Choose each module's sizes for this true average, from 1 to 8 (default 4)"},
                    size_option(),
                    set_option(),
                    effort_option(),
                    {"--vector-len", "N", "Weights in a vector: the 8 of the preset v8-k65536-4096"},
                    {"--num-centroids", "N", "Size of the codebook, in place of --bits: that preset's 65536"},
                    {"--num-res-centroids", "N", "Size of the residual codebook, or 0 for none: its 4096"},
                    {"--group-num", "N", "Groups of columns, each with its own codebooks (default 1)"},
                    {"--npercent", "P", "Percentage of columns to store as outliers (default 0)"}},
    };
    return info;
  }

  std::unique_ptr<Reader> open(const Checkpoint& checkpoint) const override { return vptq::open(checkpoint); }

  std::optional<Description> describe(const JsonView& manifest) const override {
    std::optional<Config> config = parse_config(manifest);
    if (!config) return std::nullopt;
    return describe_config(std::move(*config), manifest);
  }

  Planner configure(const std::string& preset, const Options& options) const override {
    return std::bind_front(plan, parse_choices(preset, options));
  }
};

}  // namespace

const Format& format() {
  static const Vptq instance;
  return instance;
}

}  // namespace bitfold::vptq
