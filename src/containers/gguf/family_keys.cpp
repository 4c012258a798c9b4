// Each architecture's keys, as a config.
#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "architectures/rope_config.h"
#include "base/json/json.h"
#include "base/unsupported.h"
#include "containers/gguf/keys.h"

namespace bitfold::gguf {
namespace {

constexpr std::string_view kWindowPattern = "attention.sliding_window_pattern";

Json read_scaling(Keys& keys, size_t context) {
  Json rope = {{"rope_type", "default"}, {"rope_theta", keys.number("rope.freq_base", 10000)}};
  const std::string type = keys.metadata().string_or(keys.use("rope.scaling.type"), "linear");
  const double factor = keys.number("rope.scaling.factor", keys.number("rope.scale_linear", 0));
  const size_t original = keys.count_or("rope.scaling.original_context_length", context);
  keys.use("rope.scaling.finetuned");
  if (keys.rope_factors().contains(kLongFactors)) {
    rope.update({{"rope_type", "longrope"},
                 {"attention_factor", keys.number("rope.scaling.attn_factor", 1)},
                 {"original_max_position_embeddings", original}});
    for (const auto& [tensor, factors] : keys.rope_factors())
      rope[tensor == kLongFactors ? "long_factor" : "short_factor"] = factors;
    return rope;
  }
  keys.expect("rope.scaling.attn_factor", 1);
  if (keys.architecture().read_keys != read_mistral3) {
    keys.expect("rope.scaling.yarn_beta_fast", 32);
    keys.expect("rope.scaling.yarn_beta_slow", 1);
  }
  const bool truncates =
      keys.number("rope.scaling.yarn_truncate", keys.architecture().read_keys == read_gpt_oss ? 0 : 1) != 0;
  if (type != "none" && type != "linear" && type != "yarn") keys.refuse("rope.scaling.type", "is " + type);
  if (type == "none" || factor == 0 || factor == 1) return rope;
  rope["rope_type"] = type;
  rope["factor"] = factor;
  if (type == "yarn") rope["original_max_position_embeddings"] = original;
  if (type == "yarn" && !truncates) rope["truncate"] = false;
  return rope;
}

/// As Llama 3's own settings if those give the factors, since more tools read that.
Json with_factors(Json rope, std::span<const float> factors, size_t head_dim, size_t context,
                  const std::string& origin) {
  if (rope["rope_type"] != "default" || factors.size() != head_dim / 2) {
    throw Unsupported(origin, fmt::format("{} does not go with its other settings of RoPE", kRopeFactors),
                      "run this file with llama.cpp");
  }
  const auto frequencies = [&](const Json& parameters) {
    return make_rope(JsonView::parse("{}", origin), JsonView::parse(dump_json(parameters), origin), head_dim,
                     context, 0)
        .frequencies;
  };
  Json llama3 = rope;
  llama3.update({{"rope_type", "llama3"},
                 {"factor", std::ranges::max(factors)},
                 {"low_freq_factor", 1.0},
                 {"high_freq_factor", 4.0},
                 {"original_max_position_embeddings", 8192}});
  const std::vector<float> each(factors.begin(), factors.end());
  rope.update({{"rope_type", "longrope"},
               {"short_factor", each},
               {"long_factor", each},
               {"factor", 1.0},
               {"attention_factor", 1.0},
               {"original_max_position_embeddings", context}});
  const auto is_near = [](float left, float right) { return std::abs(left - right) <= 1e-5F * right; };
  return std::ranges::equal(frequencies(llama3), frequencies(rope), is_near) ? llama3 : rope;
}

/// All that is the same in every layer of Llama's, but RoPE.
void read_sizes(Keys& keys, Json& config) {
  const size_t hidden = keys.count("embedding_length");
  const size_t heads = keys.count("attention.head_count");
  const size_t head_dim = keys.count_or("attention.key_length", hidden / heads);
  keys.expect("attention.value_length", static_cast<double>(head_dim));
  const bool is_gemma = keys.architecture().name.starts_with("gemma");
  config.update({{"num_hidden_layers", keys.layers()},
                 {"hidden_size", hidden},
                 {"num_attention_heads", heads},
                 {"head_dim", head_dim},
                 {"max_position_embeddings", keys.count("context_length")},
                 {"rms_norm_eps", keys.number("attention.layer_norm_rms_epsilon")},
                 {is_gemma ? "hidden_activation" : "hidden_act", keys.architecture().activation}});
}

void read_widths(Keys& keys, Json& config) {
  config["num_key_value_heads"] =
      keys.count_or("attention.head_count_kv", keys.count("attention.head_count"));
  config["intermediate_size"] = keys.count("feed_forward_length");
}

/// Its product with `whole` will be rounded down, so it must not fall short.
double share_of(size_t part, size_t whole) {
  const double share = static_cast<double>(part) / static_cast<double>(std::max<size_t>(whole, 1));
  return share * static_cast<double>(whole) < static_cast<double>(part) ? std::nextafter(share, 2) : share;
}

Json read_rope(Keys& keys, const Json& config, bool may_be_partial = false) {
  const auto context = config["max_position_embeddings"].get<size_t>();
  const auto head_dim = config["head_dim"].get<size_t>();
  Json rope = read_scaling(keys, context);
  if (keys.rope_factors().contains(kRopeFactors))
    rope =
        with_factors(rope, keys.rope_factors().at(kRopeFactors), head_dim, context, keys.metadata().origin());
  if (!may_be_partial) {
    keys.expect("rope.dimension_count", static_cast<double>(head_dim));
    return rope;
  }
  rope["partial_rotary_factor"] = share_of(keys.count_or("rope.dimension_count", head_dim), head_dim);
  return rope;
}

void set_rope(const Json& rope, Json& config) {
  config["rope_parameters"] = rope;
  // For transformers 4, which would pass over the key above.
  config["rope_theta"] = rope["rope_theta"];
  if (rope["rope_type"] != "default") config["rope_scaling"] = rope;
}

void set_layer_types(const std::vector<bool>& are_special, const char* special, Json& config) {
  for (const bool is_special : are_special)
    config["layer_types"].push_back(is_special ? special : "full_attention");
}

std::vector<bool> read_windows(Keys& keys, size_t usual_period, Json& config) {
  const size_t window = keys.count_or("attention.sliding_window", 0);
  std::vector<bool> slides = keys.pattern(kWindowPattern, kWindowPattern, usual_period);
  if (window == 0) slides.assign(slides.size(), false);
  set_layer_types(slides, "sliding_attention", config);
  if (window > 0) config["sliding_window"] = window;
  return slides;
}

void read_experts(Keys& keys, Json& config) {
  config.update({{"num_experts", keys.count("expert_count")},
                 {"num_experts_per_tok", keys.count("expert_used_count")},
                 {"moe_intermediate_size", keys.count("expert_feed_forward_length")}});
}

void set_ropes_by_type(Keys& keys, const Json& full, Json& config) {
  const Json local = {{"rope_type", "default"}, {"rope_theta", keys.number("rope.freq_base_swa", 10000)}};
  config["rope_parameters"] = {{"full_attention", full}, {"sliding_attention", local}};
}

Json read_proportional_rope(Keys& keys, size_t head_dim) {
  const auto listed = keys.rope_factors().find(kRopeFactors);
  const std::vector<float> factors =
      listed != keys.rope_factors().end() ? listed->second : std::vector<float>{};
  const auto still = std::ranges::find_if(factors, [](float factor) { return factor != 1; });
  if (factors.empty() || factors.size() != head_dim / 2 ||
      std::count(still, factors.end(), kStillPair) != factors.end() - still) {
    throw Unsupported(keys.metadata().origin(), fmt::format("its {} is not Gemma 4's", kRopeFactors),
                      "run this file with llama.cpp");
  }
  keys.expect("rope.dimension_count", static_cast<double>(head_dim));
  return {{"rope_type", "proportional"},
          {"rope_theta", keys.number("rope.freq_base", 10000)},
          {"partial_rotary_factor", share_of(still - factors.begin(), factors.size())}};
}

/// The one value that `counts` has wherever `is_chosen`, or 0 if it is never.
size_t common_count(Keys& keys, std::string_view key,
                    FunctionRef<bool(size_t layer, size_t count)> is_chosen) {
  std::set<size_t> counts;
  const std::vector<size_t> listed = keys.by_layer(key);
  for (size_t layer = 0; layer < listed.size(); ++layer) {
    if (is_chosen(layer, listed[layer])) counts.insert(listed[layer]);
  }
  if (counts.size() > 1) keys.refuse(key, "differs between layers of one type");
  return counts.empty() ? 0 : *counts.begin();
}

}  // namespace

void read_qwen(Keys& keys, Json& config) {
  read_sizes(keys, config);
  read_widths(keys, config);
  set_rope(read_rope(keys, config), config);
}

void read_llama(Keys& keys, Json& config) {
  read_qwen(keys, config);
  if (keys.count_or("expert_count", 0) == 0) {
    config.update({{"attention_bias", keys.has_tensor("blk.0.attn_q.bias")},
                   {"mlp_bias", keys.has_tensor("blk.0.ffn_up.bias")}});
    return;
  }
  config.update({{"architectures", {"MixtralForCausalLM"}},
                 {"model_type", "mixtral"},
                 {"num_local_experts", keys.count("expert_count")},
                 {"num_experts_per_tok", keys.count("expert_used_count")}});
}

void read_mistral3(Keys& keys, Json& config) {
  read_sizes(keys, config);
  read_widths(keys, config);
  Json rope = read_rope(keys, config);
  rope["llama_4_scaling_beta"] = keys.number("attention.temperature_scale", 0);
  rope["original_max_position_embeddings"] =
      keys.count_or("rope.scaling.original_context_length", keys.count("context_length"));
  const Json yarn = {{"beta_fast", keys.number("rope.scaling.yarn_beta_fast", 32)},
                     {"beta_slow", keys.number("rope.scaling.yarn_beta_slow", 1)},
                     {"mscale", 1.0},
                     {"mscale_all_dim", keys.number("rope.scaling.yarn_log_multiplier", 0)}};
  if (rope["rope_type"] == "yarn") rope.update(yarn);
  config["rope_parameters"] = rope;
}

void read_smollm3(Keys& keys, Json& config) {
  read_qwen(keys, config);
  config.update({{"attention_bias", keys.has_tensor("blk.0.attn_q.bias")}, {"pad_token_id", nullptr}});
  const std::vector<bool> turns = keys.pattern("attention.rope_pattern", "attention.rope_pattern", 4);
  for (size_t layer = 0; layer < turns.size(); ++layer) {
    if (turns[layer] != ((layer + 1) % 4 != 0))
      keys.refuse("attention.rope_pattern", "is not the one that llama.cpp has built in");
  }
}

void read_phi3(Keys& keys, Json& config) {
  read_sizes(keys, config);
  read_widths(keys, config);
  config["rope_parameters"] = read_rope(keys, config, /*may_be_partial=*/true);
  config["original_max_position_embeddings"] =
      keys.count_or("rope.scaling.original_context_length", keys.count("context_length"));
  config["pad_token_id"] = nullptr;
}

void read_qwen3_moe(Keys& keys, Json& config) {
  read_qwen(keys, config);
  read_experts(keys, config);
  config["norm_topk_prob"] = true;
}

void read_qwen3_5(Keys& keys, Json& config) {
  read_sizes(keys, config);
  config["num_key_value_heads"] = keys.count("attention.head_count_kv");
  config["rope_parameters"] = read_rope(keys, config, /*may_be_partial=*/true);
  keys.use("rope.dimension_sections");
  set_layer_types(keys.pattern("attention.recurrent_layers", "full_attention_interval", 4),
                  "linear_attention", config);
  const size_t dim = keys.count("ssm.state_size");
  keys.expect("ssm.inner_size", static_cast<double>(dim * keys.count("ssm.time_step_rank")));
  config.update({{"linear_conv_kernel_dim", keys.count("ssm.conv_kernel")},
                 {"linear_key_head_dim", dim},
                 {"linear_value_head_dim", dim},
                 {"linear_num_key_heads", keys.count("ssm.group_count")},
                 {"linear_num_value_heads", keys.count("ssm.time_step_rank")}});
  if (keys.architecture().name == "qwen35") {
    config["intermediate_size"] = keys.count("feed_forward_length");
    return;
  }
  read_experts(keys, config);
  config["shared_expert_intermediate_size"] =
      keys.count_or("expert_shared_feed_forward_length", keys.count_or("feed_forward_length", 0));
}

void read_gemma3(Keys& keys, Json& config) {
  read_sizes(keys, config);
  read_widths(keys, config);
  read_windows(keys, 6, config);
  set_ropes_by_type(keys, read_rope(keys, config), config);
  keys.expect("final_logit_softcapping", 0);

  // No key says so: llama.cpp knows the one size that differs by its number of layers.
  constexpr size_t kLayersOf27B = 62;
  config["query_pre_attn_scalar"] = keys.layers() == kLayersOf27B
                                        ? keys.count("embedding_length") / keys.count("attention.head_count")
                                        : config["head_dim"].get<size_t>();
}

void read_gemma4(Keys& keys, Json& config) {
  read_sizes(keys, config);
  const std::vector<bool> slides = read_windows(keys, 6, config);
  if (slides.back()) keys.refuse(kWindowPattern, "gives the last layer a window");
  const size_t borrowers = keys.count_or("attention.shared_kv_layers", 0);
  const size_t owners = keys.layers() - std::min(borrowers, keys.layers());
  // llama.cpp always borrows from the last two.
  if (borrowers > 0 && (owners < 2 || slides[owners - 1] || !slides[owners - 2]))
    keys.refuse("attention.shared_kv_layers", "does not start after a layer with a window and one without");

  const size_t narrow = keys.count("attention.key_length_swa");
  for (const char* key : {"attention.value_length_swa", "rope.dimension_count_swa"})
    keys.expect(key, static_cast<double>(narrow));
  const auto kv_heads = [&](bool sliding) {
    return common_count(keys, "attention.head_count_kv",
                        [&](size_t layer, size_t /*count*/) { return slides[layer] == sliding; });
  };
  const auto mlp_width = [&](bool borrows) {
    return common_count(keys, "feed_forward_length",
                        [&](size_t layer, size_t /*count*/) { return (layer >= owners) == borrows; });
  };
  const std::string first_full = fmt::format("blk.{}.", std::ranges::find(slides, false) - slides.begin());
  set_ropes_by_type(keys, read_proportional_rope(keys, config["head_dim"].get<size_t>()), config);
  config.update({{"global_head_dim", config["head_dim"]},
                 {"head_dim", narrow},
                 {"num_key_value_heads", kv_heads(kv_heads(true) > 0)},
                 {"num_global_key_value_heads", kv_heads(false)},
                 {"attention_k_eq_v", !keys.has_tensor(first_full + "attn_v.weight") &&
                                          !keys.has_tensor(first_full + "attn_qkv.weight")},
                 {"num_kv_shared_layers", borrowers},
                 {"intermediate_size", mlp_width(false)},
                 {"use_double_wide_mlp", mlp_width(true) == 2 * mlp_width(false)},
                 {"hidden_size_per_layer_input", keys.count("embedding_length_per_layer_input")},
                 {"vocab_size_per_layer_input", config["vocab_size"]}});
  const double cap = keys.number("final_logit_softcapping", 30);
  if (cap != 0) config["final_logit_softcapping"] = cap;
  if (!keys.has_tensor("blk.0.ffn_gate_inp.weight")) {
    for (const char* key : {"expert_count", "expert_used_count", "expert_feed_forward_length"}) keys.use(key);
    return;
  }
  config.update({{"enable_moe_block", true},
                 {"num_experts", keys.count("expert_count")},
                 {"top_k_experts", keys.count("expert_used_count")},
                 {"moe_intermediate_size", keys.count("expert_feed_forward_length")}});
}

void read_gpt_oss(Keys& keys, Json& config) {
  read_qwen(keys, config);
  read_windows(keys, 2, config);
  keys.expect("rope.freq_base_swa", config["rope_theta"].get<double>());
  config.update({{"num_local_experts", keys.count("expert_count")},
                 {"num_experts_per_tok", keys.count("expert_used_count")},
                 {"intermediate_size", keys.count("expert_feed_forward_length")}});
}

void read_lfm2(Keys& keys, Json& config) {
  read_sizes(keys, config);
  set_rope(read_rope(keys, config), config);
  std::vector<bool> convolves;
  for (const size_t heads : keys.by_layer("attention.head_count_kv")) convolves.push_back(heads == 0);
  set_layer_types(convolves, "conv", config);
  keys.expect("attention.sliding_window", 0);
  keys.use("attention.layer_norm_epsilon");
  const size_t kv_heads =
      common_count(keys, "attention.head_count_kv", [](size_t /*layer*/, size_t count) { return count > 0; });
  config.update({{"num_key_value_heads", std::max<size_t>(kv_heads, 1)},
                 {"intermediate_size", keys.count("feed_forward_length")},
                 {"block_auto_adjust_ff_dim", false},
                 {"norm_eps", config["rms_norm_eps"]},
                 {"conv_L_cache", keys.count("shortconv.l_cache")}});
}

void read_gpt2(Keys& keys, Json& config) {
  config.update({{"n_layer", keys.count("block_count")},
                 {"n_embd", keys.count("embedding_length")},
                 {"n_inner", keys.count("feed_forward_length")},
                 {"n_head", keys.count("attention.head_count")},
                 {"n_positions", keys.count("context_length")},
                 {"layer_norm_epsilon", keys.number("attention.layer_norm_epsilon")}});
  keys.expect("attention.head_count_kv", config["n_head"].get<double>());
}

void read_bert(Keys& keys, Json& config) {
  config.update({{"num_hidden_layers", keys.layers()},
                 {"hidden_size", keys.count("embedding_length")},
                 {"intermediate_size", keys.count("feed_forward_length")},
                 {"num_attention_heads", keys.count("attention.head_count")},
                 {"max_position_embeddings", keys.count("context_length")},
                 {"type_vocab_size", keys.metadata().count("tokenizer.ggml.token_type_count")},
                 {"layer_norm_eps", keys.number("attention.layer_norm_epsilon")}});
  keys.expect("attention.head_count_kv", config["num_attention_heads"].get<double>());
}

}  // namespace bitfold::gguf
