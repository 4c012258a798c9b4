// Which tensors a checkpoint should have. The reader has claimed the compressed modules. The model's own
// constructors claim the rest, by asking for them, and what nothing claims is extra.
#include <algorithm>

#include <fmt/core.h>

#include "bitfold/error.h"
#include "jobs/verify/verify_steps.h"
#include "model/block.h"
#include "model/embedding.h"

namespace bitfold {
namespace {

/// Checks the headers of what a model asks for, and loads nothing.
class ExpectedWeights final : public Weights {
 public:
  ExpectedWeights(const Verified& verified, Runtime& runtime) : verified_(verified), runtime_(runtime) {}

  const Checkpoint& checkpoint() const override { return verified_.checkpoint; }
  Runtime& runtime() const override { return runtime_; }
  bool has_module(const std::string& module) const override {
    return verified_.find_compressed(module) != nullptr || checkpoint().find(module + ".weight") != nullptr;
  }

  LinearPtr linear(const LinearSpec& spec) const override {
    for (const LinearSpec::Part& part : spec.parts) {
      const std::string bias = part.module + ".bias";
      if (spec.requires_bias || checkpoint().find(bias) != nullptr) {
        checkpoint().check([&] { checkpoint().at(bias).expect_shape({part.out_features}); });
      }
      if (verified_.is_faulty(part.module)) continue;
      checkpoint().check(part.module,
                         [&] { expect_weight(part.module, {part.out_features, spec.in_features}); });
    }
    return nullptr;
  }

 private:
  void expect_weight(const std::string& name, const Shape& shape) const {
    const CompressedModule* module = verified_.find_compressed(name);
    if (module == nullptr) {
      checkpoint().at(name + ".weight").expect_dense_float().expect_shape(shape);
    } else if (module->dense_shape != shape) {
      throw Error(checkpoint().path().string(),
                  fmt::format("module {} has shape {}, but the config makes it {}", name,
                              format_shape(module->dense_shape), format_shape(shape)),
                  "check that the weights and the config belong to one model");
    }
  }

  const Verified& verified_;
  Runtime& runtime_;
};

std::optional<DecoderConfig> known_architecture(const Checkpoint& checkpoint) {
  std::optional<DecoderConfig> config;
  Problems().check([&] { config.emplace(checkpoint); });
  return config;
}

/// A `vocabulary` of 0 stands for the embedding's own.
void expect_decoder(const DecoderConfig& config, size_t vocabulary, const ExpectedWeights& weights) {
  const Checkpoint& checkpoint = weights.checkpoint();
  checkpoint.check(config.prefix + "embed_tokens", [&] {
    const Embedding embedding(checkpoint, config);
    if (vocabulary == 0) vocabulary = embedding.vocabulary_size();
    embedding.table().expect_shape({vocabulary, config.hidden});
  });
  for (size_t layer = 0; layer < config.layers; ++layer) const Block block(config, layer, weights);
  const RmsNorm final_norm(weights, config.prefix + "norm", config.hidden, config.norm_epsilon);
  if (weights.has_module("lm_head") || (config.promises_head && !config.tied_head)) {
    weights.linear({config.hidden, {{"lm_head", vocabulary}}});
  }
}

/// An index that is stale may leave tensors out, but what it lists must be there.
void expect_indexed(const Checkpoint& checkpoint) {
  const std::string single_file = checkpoint.weights_stem() + ".safetensors";
  if (!fs::is_directory(checkpoint.path()) || fs::exists(checkpoint.folder() / single_file)) return;
  const std::optional<JsonView> index = checkpoint.side_json(single_file + ".index.json");
  if (!index) return;
  for (const auto& entry : index->at("weight_map").members()) {
    checkpoint.check([&] { checkpoint.at(entry.first); });
  }
}

/// The innermost claimed module that holds the tensor, or an empty name.
std::string_view owner_of(std::string_view tensor, const Problems& problems) {
  for (size_t dot = tensor.rfind('.'); dot != tensor.npos; dot = tensor.rfind('.')) {
    tensor = tensor.substr(0, dot);
    if (problems.state_of(tensor) != Problems::State::Unchecked) return tensor;
  }
  return {};
}

/// Without `all_claimed`, a tensor of no known module is extra only if it looks like a part of a compressed
/// one.
void refuse_extras(const Verified& verified, bool all_claimed) {
  std::set<std::string_view> modules;
  std::set<std::string_view> parts;
  std::set<std::string_view> suffixes;
  for (const CompressedModule& module : verified.modules()) {
    modules.insert(module.name);
    for (const TensorSpec& tensor : module.tensors) {
      parts.insert(tensor.name);
      if (!tensor.name.starts_with(module.name + '.')) continue;
      suffixes.insert(std::string_view(tensor.name).substr(module.name.size()));
    }
  }
  suffixes.erase(".weight");

  const auto is_extra = [&](const Tensor& tensor) {
    const std::string_view name = tensor.name;
    const std::string_view owner = owner_of(name, verified.problems);
    const std::string_view rest = name.substr(owner.size());
    if (parts.contains(name) || verified.is_faulty(owner) || rest == ".bias") return false;
    if (modules.contains(owner)) return true;
    // Tools leave scalars, empty tensors and RoPE's frequencies behind as a matter of course.
    const bool is_trivial = tensor.shape.empty() || tensor.elements() == 0;
    if (rest == ".weight" || is_trivial || name.ends_with(".inv_freq")) return false;
    if (all_claimed || !owner.empty()) return true;
    const bool bare_codes =
        name.ends_with(".weight") && (tensor.dtype == DType::I8 || tensor.dtype == DType::U8);
    return bare_codes ||
           std::ranges::any_of(suffixes, [&](std::string_view end) { return name.ends_with(end); });
  };
  for (const Tensor& tensor : verified.checkpoint.tensors()) {
    if (is_extra(tensor)) verified.problems.check([&] { fail_extra(tensor); });
  }
}

}  // namespace

bool verify_inventory(const Verified& verified, Runtime& runtime, std::vector<std::string>& notes) {
  verified.problems.check([&] { expect_indexed(verified.checkpoint); });
  std::optional<DecoderConfig> config;
  if (verified.checkpoint.config()) {
    check_unless_unsupported(verified.problems, notes, [&] { config.emplace(verified.checkpoint); });
  }
  if (config) {
    size_t vocabulary = 0;
    verified.problems.check([&] { vocabulary = verified.checkpoint.config()->count_or("vocab_size", 0); });
    expect_decoder(*config, vocabulary, ExpectedWeights(verified, runtime));
  }
  // A classifier, say, has a head that the decoder knows nothing of.
  refuse_extras(verified, config && (config->promises_head || config->prefix.empty()));
  return config.has_value();
}

void require_complete(const Checkpoint& dense, Runtime& runtime) {
  const std::optional<DecoderConfig> config = known_architecture(dense);
  if (!config || !fs::is_directory(dense.path()) || dense.config()->has("auto_map")) return;
  Problems none;
  expect_decoder(*config, 0, ExpectedWeights({dense, nullptr, none}, runtime));
}

}  // namespace bitfold
