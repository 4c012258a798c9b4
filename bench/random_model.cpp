#include "random_model.h"

#include <cmath>
#include <map>

#include "architectures/families.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "base/thread_pool.h"
#include "containers/safetensors/tensor_writer.h"

namespace bitfold {
namespace {

/// A value with mean 0 and deviation 1 that depends on `key` alone: the sum of a hash's four 16-bit parts.
float bell_value(uint64_t key) {
  for (int round = 0; round < 3; ++round) key = (key ^ (key >> 31)) * 0x9E3779B97F4A7C15;
  const auto sum =
      static_cast<int>((key & 0xFFFF) + (key >> 16 & 0xFFFF) + (key >> 32 & 0xFFFF) + (key >> 48));
  constexpr float kDeviation = 37837.2F;  // 65536 * sqrt(4 / 12)
  return static_cast<float>(sum - 2 * 0xFFFF) / kDeviation;
}

void fill(const TensorSpec& tensor, uint64_t first_key, const TensorWriter& writer, ThreadPool& pool) {
  const bool is_gain = contains(tensor.name, "norm") || tensor.name.ends_with(".layer_scalar") ||
                       ((contains(tensor.name, "ln_") || contains(tensor.name, "LayerNorm")) &&
                        tensor.name.ends_with(".weight"));
  const float mean = is_gain ? 1 : 0;
  const float deviation =
      tensor.shape.size() < 2 ? 0.1F : 1 / std::sqrt(static_cast<float>(tensor.columns()));
  pool.for_each_run(tensor.elements(), size_t{1} << 18, [&](size_t first, size_t count) {
    std::vector<float> values(count);
    for (size_t i = 0; i < count; ++i) values[i] = mean + deviation * bell_value(first_key + first + i);
    writer.write_floats(tensor.name, first, values);
  });
}

/// These have their tensors spelled out below, so that tests do not take them from the spec that they test.
const std::map<std::string, std::string> kClasses = {{"llama", "Llama"},   {"mistral", "Mistral"},
                                                     {"qwen2", "Qwen2"},   {"qwen3", "Qwen3"},
                                                     {"bitnet", "BitNet"}, {"gemma3_text", "Gemma3"}};

Json config_of(const ModelShape& shape) {
  Json config = {{"architectures", nullptr},
                 {"model_type", shape.model_type},
                 {"dtype", torch_dtype_name(shape.dtype)},
                 {"num_hidden_layers", shape.layers},
                 {"hidden_size", shape.hidden},
                 {"intermediate_size", shape.intermediate},
                 {"num_attention_heads", shape.heads},
                 {"num_key_value_heads", shape.kv_heads},
                 {"head_dim", shape.head_dim},
                 {"vocab_size", shape.vocabulary},
                 {"max_position_embeddings", shape.context},
                 {"tie_word_embeddings", shape.tied}};
  if (kClasses.contains(shape.model_type))
    config["architectures"] = {kClasses.at(shape.model_type) + (shape.bare ? "Model" : "ForCausalLM")};
  if (shape.model_type == "gpt2")
    config.update({{"architectures", {"GPT2LMHeadModel"}}, {"n_inner", shape.intermediate}});
  config.update(parse_json(shape.more_config, "more_config"));
  return config;
}

TensorWriter create_files(const fs::path& folder, const std::vector<TensorSpec>& tensors) {
  std::vector<std::vector<TensorSpec>> groups;
  groups.reserve(tensors.size());
  for (const TensorSpec& tensor : tensors) groups.push_back({tensor});
  fs::create_directories(folder);
  return {folder, pack_shards(groups, "model"), "model"};
}

/// Its heads share the hidden width, whatever the shape says of theirs.
std::vector<TensorSpec> gpt2_tensors(const ModelShape& shape) {
  const size_t hidden = shape.hidden;
  std::vector<TensorSpec> tensors = {{"wte.weight", shape.dtype, {shape.vocabulary, hidden}},
                                     {"wpe.weight", shape.dtype, {shape.context, hidden}}};
  const auto add = [&](const std::string& module, const Shape& sizes) {
    tensors.push_back({module + ".weight", shape.dtype, sizes});
    tensors.push_back({module + ".bias", shape.dtype, {sizes.back()}});
  };
  for (size_t layer = 0; layer < shape.layers; ++layer) {
    const std::string scope = "h." + std::to_string(layer);
    add(scope + ".ln_1", {hidden});
    add(scope + ".attn.c_attn", {hidden, 3 * hidden});
    add(scope + ".attn.c_proj", {hidden, hidden});
    add(scope + ".ln_2", {hidden});
    add(scope + ".mlp.c_fc", {hidden, shape.intermediate});
    add(scope + ".mlp.c_proj", {shape.intermediate, hidden});
  }
  add("ln_f", {hidden});
  if (!shape.tied) tensors.push_back({"lm_head.weight", shape.dtype, {shape.vocabulary, hidden}});
  return tensors;
}

std::vector<TensorSpec> described_tensors(const ModelShape& shape) {
  const ModelSpec spec =
      describe_config(JsonView::parse(dump_json(config_of(shape)), "the shape"), Naming::Prefixed);
  std::vector<TensorSpec> tensors;
  const auto add = [&](const std::string& name, Shape sizes) {
    tensors.push_back({name, shape.dtype, std::move(sizes)});
  };
  add(spec.embedding + ".weight", {shape.vocabulary, spec.hidden});
  if (spec.head.is_promised && !shape.tied)
    add(spec.head.module + ".weight", {shape.vocabulary, spec.hidden});
  if (const auto& own = spec.layer_embeddings)
    add(own->table + ".weight", {shape.vocabulary, own->columns()});
  for (const std::optional<TableSpec>& table : {spec.positions, spec.token_types}) {
    if (table) add(table->module + ".weight", {table->rows, spec.hidden});
  }
  for (const LinearSpec* linear : spec.linears()) {
    for (const LinearSpec::Part& part : linear->parts) {
      add(part.module + ".weight", linear->stored_shape(part));
      if (linear->requires_bias) add(part.module + ".bias", {part.out_features});
    }
  }
  for (const ArraySpec& array : spec.arrays()) add(array.tensor, array.shape);
  return tensors;
}

}  // namespace

std::vector<TensorSpec> tensors_of(const ModelShape& shape) {
  if (shape.model_type == "gpt2") return gpt2_tensors(shape);
  if (!kClasses.contains(shape.model_type)) return described_tensors(shape);
  std::vector<TensorSpec> tensors;
  std::string scope = shape.bare ? "" : "model.";
  const auto add = [&](const std::string& name, Shape sizes) {
    tensors.push_back({scope + name, shape.dtype, std::move(sizes)});
  };
  add("embed_tokens.weight", {shape.vocabulary, shape.hidden});
  add("norm.weight", {shape.hidden});
  if (!shape.bare && !shape.tied) {
    tensors.push_back({"lm_head.weight", shape.dtype, {shape.vocabulary, shape.hidden}});
  }

  const size_t queries = shape.heads * shape.head_dim;
  const size_t keys = shape.kv_heads * shape.head_dim;
  const std::string layers = scope + "layers.";
  for (size_t layer = 0; layer < shape.layers; ++layer) {
    scope = layers + std::to_string(layer) + ".";
    add("input_layernorm.weight", {shape.hidden});
    for (const auto& [name, rows] :
         {std::pair<std::string, size_t>{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}}) {
      add("self_attn." + name + ".weight", {rows, shape.hidden});
      if (shape.model_type == "qwen2") add("self_attn." + name + ".bias", {rows});
    }
    add("self_attn.o_proj.weight", {shape.hidden, queries});
    add("post_attention_layernorm.weight", {shape.hidden});
    add("mlp.gate_proj.weight", {shape.intermediate, shape.hidden});
    add("mlp.up_proj.weight", {shape.intermediate, shape.hidden});
    add("mlp.down_proj.weight", {shape.hidden, shape.intermediate});
    if (shape.model_type == "gemma3_text") {
      add("pre_feedforward_layernorm.weight", {shape.hidden});
      add("post_feedforward_layernorm.weight", {shape.hidden});
    }
    if (shape.model_type == "qwen3" || shape.model_type == "gemma3_text") {
      add("self_attn.q_norm.weight", {shape.head_dim});
      add("self_attn.k_norm.weight", {shape.head_dim});
    } else if (shape.model_type == "bitnet") {
      add("self_attn.attn_sub_norm.weight", {queries});
      add("mlp.ffn_sub_norm.weight", {shape.intermediate});
    }
  }
  return tensors;
}

void write_random_tensors(const fs::path& folder, const std::vector<TensorSpec>& tensors, uint64_t seed) {
  const TensorWriter writer = create_files(folder, tensors);
  ThreadPool pool;
  uint64_t key = (seed + 1) << 40;
  for (const TensorSpec& tensor : tensors) {
    fill(tensor, key, writer, pool);
    key += tensor.elements();
  }
}

void write_random_model(const fs::path& folder, const ModelShape& shape, uint64_t seed) {
  write_random_tensors(folder, tensors_of(shape), seed);
  write_json(folder / "config.json", config_of(shape));
}

void write_sparse_model(const fs::path& folder, const ModelShape& shape) {
  create_files(folder, tensors_of(shape));
  write_json(folder / "config.json", config_of(shape));
}

}  // namespace bitfold
