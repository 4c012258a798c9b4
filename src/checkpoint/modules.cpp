#include "checkpoint/modules.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>

#include "base/strings.h"

namespace bitfold {
namespace {

using Words = std::span<const std::string_view>;
using namespace std::string_view_literals;

constexpr std::array kHeadNames = {"lm_head"sv, "embed_out"sv};
constexpr std::array kTokenEmbeddingNames = {"embed_tokens"sv,   "wte"sv,     "shared"sv, "word_embeddings"sv,
                                             "tok_embeddings"sv, "embed_in"sv};
constexpr std::array kOtherEmbeddingNames = {"wpe"sv, "embed_positions"sv, "relative_attention_bias"sv,
                                             "codebook"sv};
constexpr std::array kEmbeddingLastWords = {"embedding"sv, "embeddings"sv, "embed"sv, "emb"sv};
constexpr std::array kConv1DNames = {"c_attn"sv, "q_attn"sv, "c_proj"sv, "c_fc"sv};
constexpr std::array kConv1DModelTypes = {"gpt2"sv, "openai-gpt"sv, "imagegpt"sv, "decision_transformer"sv,
                                          "clvp"sv};

// Parts of a name that have a place in the order of definition; any other part sorts at the empty entry.
constexpr std::array kPartOrder = {
    "embed_tokens"sv, "self_attn"sv, "attn"sv, "attention"sv, "nar_self_attn"sv, "q_proj"sv, "k_proj"sv,
    "v_proj"sv,       "o_proj"sv,    "to_q"sv, "to_k"sv,      "to_v"sv,          "to_out"sv, "gate_proj"sv,
    "up_proj"sv,      "down_proj"sv, ""sv,     "lm_head"sv};

bool is_among(std::string_view word, Words words) { return std::ranges::find(words, word) != words.end(); }

std::string_view last_part(std::string_view name, char separator = '.') {
  return name.substr(name.rfind(separator) + 1);
}

bool names_embedding(std::string_view module) {
  const std::string_view leaf = last_part(module);
  if (is_among(leaf, kTokenEmbeddingNames) || is_among(leaf, kOtherEmbeddingNames)) return true;
  // A ModuleList of tables: "embed_tokens.3". A bare "time_embed.0" is a layer of a Sequential.
  if (parse_integer(leaf) && leaf.size() < module.size()) {
    const std::string_view list = last_part(module.substr(0, module.size() - leaf.size() - 1));
    return is_among(list, kTokenEmbeddingNames) || list.ends_with("embeddings");
  }
  return is_among(last_part(leaf, '_'), kEmbeddingLastWords);
}

bool uses_conv1d(const Checkpoint& checkpoint) {
  if (checkpoint.config() && checkpoint.config()->has("model_type")) {
    return is_among(checkpoint.config()->at("model_type").string(), kConv1DModelTypes);
  }
  return std::ranges::any_of(checkpoint.tensors(), [](const Tensor& tensor) {
    return tensor.name.ends_with("c_attn.weight") && tensor.columns() == 3 * tensor.rows();
  });
}

ModuleKind classify(const Checkpoint& checkpoint, const std::string& module, const Tensor& weight,
                    bool conv1d_model) {
  if (weight.shape.size() == 4) return ModuleKind::Conv2d;
  if (weight.shape.size() != 2) return ModuleKind::Other;
  if (names_head(module)) return ModuleKind::Head;
  if (names_embedding(module) && checkpoint.find(module + ".bias") == nullptr) return ModuleKind::Embedding;
  return conv1d_model && is_among(last_part(module), kConv1DNames) ? ModuleKind::Conv1D : ModuleKind::Linear;
}

/// The embedding that a causal language model's config ties its head to.
const Tensor* find_tied_embedding(const Checkpoint& checkpoint) {
  const std::optional<JsonView>& config = checkpoint.config();
  if (!config || !config->has("architectures") || !config->boolean_or("tie_word_embeddings", false)) {
    return nullptr;
  }
  const auto has_head = [](const std::string& name) {
    return name.ends_with("ForCausalLM") || name.ends_with("LMHeadModel");
  };
  if (std::ranges::none_of(config->at("architectures").strings(), has_head)) return nullptr;
  for (const Tensor& tensor : checkpoint.tensors()) {
    const std::optional<std::string> name = module_of_weight(tensor.name);
    if (!name || tensor.shape.size() != 2) continue;
    // With no prefix the weights are a bare decoder's, whatever the config says.
    if (contains(*name, ".") && is_among(last_part(*name), kTokenEmbeddingNames)) return &tensor;
  }
  return nullptr;
}

auto order_of_part(std::string_view part) {
  const auto* place = std::ranges::find(kPartOrder, is_among(part, kPartOrder) ? part : "");
  return std::tuple(place, parse_integer(part), part);
}

}  // namespace

std::string_view kind_name(ModuleKind kind) {
  constexpr std::array kNames = {"linear", "head", "conv1d", "conv2d", "embedding", "other"};
  return kNames[static_cast<size_t>(kind)];
}

void Module::read_outputs(size_t first_output, std::span<float> values) const {
  if (kind != ModuleKind::Conv1D) return weight->read_rows(first_output, values);
  const size_t inputs = in_features();
  const DType dtype = weight->expect_dense_float().dtype;
  std::vector<float> stored_run(values.size() / inputs);
  for (size_t input = 0; input < inputs; ++input) {
    widen(dtype, weight->row_data(input) + first_output * dtype_size(dtype), stored_run);
    for (size_t output = 0; output < stored_run.size(); ++output) {
      values[output * inputs + input] = stored_run[output];
    }
  }
}

std::optional<std::string> module_of_weight(std::string_view tensor) {
  constexpr std::string_view kSuffix = ".weight";
  if (!tensor.ends_with(kSuffix)) return std::nullopt;
  return std::string(tensor.substr(0, tensor.size() - kSuffix.size()));
}

bool names_head(std::string_view module) { return is_among(last_part(module), kHeadNames); }

bool names_conv1d(const Checkpoint& checkpoint, std::string_view module) {
  return is_among(last_part(module), kConv1DNames) && uses_conv1d(checkpoint);
}

bool precedes_in_model(std::string_view left, std::string_view right) {
  return std::ranges::lexicographical_compare(split(left, '.'), split(right, '.'), {}, order_of_part,
                                              order_of_part);
}

std::vector<Module> classify_modules(const Checkpoint& checkpoint) {
  const bool conv1d_model = uses_conv1d(checkpoint);
  std::vector<Module> modules;
  for (const Tensor& tensor : checkpoint.tensors()) {
    const std::optional<std::string> name = module_of_weight(tensor.name);
    if (!name || tensor.shape.size() < 2 || tensor.elements() == 0) continue;
    modules.push_back({*name, classify(checkpoint, *name, tensor, conv1d_model), &tensor});
  }
  if (std::ranges::count(modules, ModuleKind::Head, &Module::kind) == 0) {
    if (const Tensor* embedding = find_tied_embedding(checkpoint)) {
      modules.push_back({"lm_head", ModuleKind::Head, embedding});
    }
  }
  std::ranges::sort(modules, precedes_in_model, &Module::name);
  return modules;
}

const Tensor* find_redundant_head(const Checkpoint& checkpoint, bool compare_values) {
  const Tensor* head = checkpoint.find("lm_head.weight");
  const Tensor* embedding = find_tied_embedding(checkpoint);
  if (head == nullptr || embedding == nullptr) return nullptr;
  if (head->dtype != embedding->dtype || head->shape != embedding->shape) return nullptr;
  return !compare_values || std::memcmp(head->data, embedding->data, head->byte_size()) == 0 ? head : nullptr;
}

}  // namespace bitfold
