#include "containers/modules.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>

#include "base/strings.h"
#include "containers/stacked_experts.h"

namespace bitfold {
namespace {

using Words = std::span<const std::string_view>;
using namespace std::string_view_literals;

constexpr std::array kHeadNames = {"lm_head"sv, "embed_out"sv};
constexpr std::array kTokenEmbeddingNames = {"embed_tokens"sv,   "wte"sv,     "shared"sv, "word_embeddings"sv,
                                             "tok_embeddings"sv, "embed_in"sv};
constexpr std::array kOtherEmbeddingNames = {"wpe"sv, "embed_positions"sv, "relative_attention_bias"sv,
                                             "codebook"sv, "embed_tokens_per_layer"sv};
constexpr std::array kEmbeddingLastWords = {"embedding"sv, "embeddings"sv, "embed"sv, "emb"sv};
constexpr std::array kConv1DNames = {"c_attn"sv, "q_attn"sv, "c_proj"sv, "c_fc"sv};
constexpr std::array kConv1DModelTypes = {"gpt2"sv, "openai-gpt"sv, "imagegpt"sv, "decision_transformer"sv,
                                          "clvp"sv};

/// Something that gives a language model's head away, and what that head is called.
using Clue = std::pair<std::string_view, std::string_view>;
constexpr auto kHeadsByTensor = std::to_array<Clue>({
    {"cls.predictions.bias", "cls.predictions.decoder"},
    {"predictions.bias", "predictions.decoder"},
    {"lm_head.layer_norm.weight", "lm_head.decoder"},
    {"decoder.bias", "decoder"},
    {"vocab_projector.bias", "vocab_projector"},
    {"generator_lm_head.bias", "generator_lm_head"},
    {"lm_loss.bias", "lm_loss"},
    {"pred_layer.proj.bias", "pred_layer.proj"},
});
constexpr auto kHeadsByModelType = std::to_array<Clue>({
    {"whisper", "proj_out"},
    {"moonshine", "proj_out"},
    {"biogpt", "output_projection"},
    {"trocr", "output_projection"},
});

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
  if (const std::string type = model_type(checkpoint); !type.empty())
    return is_among(type, kConv1DModelTypes);
  return std::ranges::any_of(checkpoint.tensors(), [](const Tensor& tensor) {
    return tensor.name.ends_with("c_attn.weight") && tensor.columns() == 3 * tensor.rows();
  });
}

ModuleKind classify(const Checkpoint& checkpoint, const std::string& module, const Tensor& weight,
                    bool conv1d_model) {
  if (weight.shape.size() == 4) return ModuleKind::Conv2d;
  if (weight.shape.size() != 2) return ModuleKind::Other;
  if (names_expert(module) && needs_stacked_experts(checkpoint.text_type())) return ModuleKind::Other;
  if (names_head(module)) return ModuleKind::Head;
  if (names_embedding(module) && checkpoint.find(module + ".bias") == nullptr) return ModuleKind::Embedding;
  return conv1d_model && is_among(last_part(module), kConv1DNames) ? ModuleKind::Conv1D : ModuleKind::Linear;
}

const Tensor* find_token_embedding(const Checkpoint& checkpoint) {
  for (const Tensor& tensor : checkpoint.tensors()) {
    const std::optional<std::string> name = module_of_weight(tensor.name);
    if (name && tensor.shape.size() == 2 && is_among(last_part(*name), kTokenEmbeddingNames)) return &tensor;
  }
  return nullptr;
}

bool has_class_ending(const Checkpoint& checkpoint, std::string_view ending) {
  const std::optional<JsonView>& config = checkpoint.config();
  return config && config->has("architectures") &&
         std::ranges::any_of(config->at("architectures").strings(),
                             [&](const std::string& name) { return name.ends_with(ending); });
}

bool is_causal(const Checkpoint& checkpoint) {
  return has_class_ending(checkpoint, "ForCausalLM") || has_class_ending(checkpoint, "LMHeadModel");
}

/// Nothing if the config does not say. transformers 4 left the key out wherever it was true.
std::optional<bool> declared_tie(const Checkpoint& checkpoint) {
  const std::optional<JsonView>& config = checkpoint.config();
  for (const std::optional<JsonView>& scope : {config, config ? config->find("text_config") : config}) {
    if (scope && scope->has("tie_word_embeddings")) return scope->at("tie_word_embeddings").boolean();
  }
  return std::nullopt;
}

/// The head of a language model, stored or not, with the embedding that it may be tied to for its weight.
std::optional<Module> find_head(const Checkpoint& checkpoint) {
  const Tensor* embedding = find_token_embedding(checkpoint);
  if (embedding == nullptr || !checkpoint.config()) return std::nullopt;
  const auto named = [&](std::string_view name) {
    return Module{std::string(name), ModuleKind::Head, embedding};
  };
  for (const auto& [tensor, head] : kHeadsByTensor) {
    if (checkpoint.find(tensor) != nullptr) return named(head);
  }
  // With no prefix the weights are a bare decoder's, whatever the config says.
  const bool is_whole = is_causal(checkpoint) && contains(*module_of_weight(embedding->name), ".");
  if (!is_whole && !has_class_ending(checkpoint, "ForConditionalGeneration")) return std::nullopt;
  const auto* clue = std::ranges::find(kHeadsByModelType, model_type(checkpoint), &Clue::first);
  return named(clue == kHeadsByModelType.end() ? "lm_head" : clue->second);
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

bool names_expert(std::string_view module) { return contains(module, ".experts."); }

bool names_router(std::string_view module) {
  return module.ends_with(".gate") || module.ends_with(".gate.wg") || module.ends_with(".router") ||
         contains(module, ".router.") || module.ends_with(".shared_expert_gate");
}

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
  if (const std::optional<Module> head = find_head(checkpoint)) {
    const auto stored = std::ranges::find(modules, head->name, &Module::name);
    if (stored != modules.end()) stored->kind = ModuleKind::Head;
    const bool is_stored = std::ranges::count(modules, ModuleKind::Head, &Module::kind) > 0;
    if (!is_stored && declared_tie(checkpoint).value_or(true)) modules.push_back(*head);
  }
  std::ranges::sort(modules, precedes_in_model, &Module::name);
  return modules;
}

bool can_stand_alone(const Checkpoint& checkpoint, const Module& head) {
  const std::optional<bool> tied = declared_tie(checkpoint);
  if (tied == false || !checkpoint.config() || !checkpoint.config()->has("architectures")) return true;
  return is_causal(checkpoint) && names_head(head.name) &&
         (!tied || find_token_embedding(checkpoint) != nullptr);
}

bool has_fused_experts(const Checkpoint& checkpoint) {
  return !model_type(checkpoint).empty() &&
         std::ranges::any_of(checkpoint.tensors(), [](const Tensor& tensor) {
           return names_expert(tensor.name) || contains(tensor.name, ".block_sparse_moe.");
         });
}

DType main_dtype(const Checkpoint& checkpoint) {
  std::map<DType, size_t> weights = {{DType::BF16, 0}};
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (is_dense_float(tensor.dtype) && tensor.name.ends_with(".weight"))
      weights[tensor.dtype] += tensor.elements();
  }
  return std::ranges::max_element(weights, {}, [](const auto& entry) { return entry.second; })->first;
}

std::string model_type(const Checkpoint& checkpoint) {
  return checkpoint.config() ? checkpoint.config()->string_or("model_type", "") : "";
}

std::vector<std::string> modules_with(const Checkpoint& checkpoint, std::string_view ending) {
  std::vector<std::string> names;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (tensor.name.ends_with(ending))
      names.push_back(tensor.name.substr(0, tensor.name.size() - ending.size()));
  }
  std::ranges::sort(names, precedes_in_model);
  return names;
}

std::string model_class(const Checkpoint& checkpoint) {
  const std::string type = model_type(checkpoint);
  // Phi-3's checkpoints still name the code that they came with, which transformers has since taken in.
  if (type.empty() || (checkpoint.config()->has("auto_map") && type != "phi3") ||
      !checkpoint.config()->has("architectures"))
    return "";
  const std::vector<std::string> classes = checkpoint.config()->at("architectures").strings();
  return classes.empty() || glob_match("*[!A-Za-z0-9_]*", classes.front()) ? "" : classes.front();
}

const Tensor* find_redundant_head(const Checkpoint& checkpoint, bool compare_values) {
  const Tensor* head = checkpoint.find("lm_head.weight");
  const std::optional<Module> tied = find_head(checkpoint);
  if (head == nullptr || !tied || !is_causal(checkpoint) || declared_tie(checkpoint) != true) return nullptr;
  const Tensor* embedding = tied->weight;
  if (head->dtype != embedding->dtype || head->shape != embedding->shape || head->derivation ||
      embedding->derivation)
    return nullptr;
  return !compare_values || std::memcmp(head->data, embedding->data, head->byte_size()) == 0 ? head : nullptr;
}

}  // namespace bitfold
