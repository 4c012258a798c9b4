#include "engine/generation_settings.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/core.h>

#include "architectures/families.h"
#include "base/unsupported.h"
#include "containers/container.h"

namespace bitfold {
namespace {

constexpr std::string_view kOwnFile = "generation_config.json";
constexpr std::string_view kCorrectIt = "correct the file, or pass --ignore-generation-config";

/// A setting that changes what transformers generates, and that bitfold does not implement.
struct Unimplemented {
  std::string_view key;
  /// The value that asks for nothing, where there is one besides null. False counts as 0.
  std::optional<double> neutral{};
};

// transformers passes over keys that it does not know, so these cannot be found by listing the others.
constexpr Unimplemented kUnimplemented[] = {
    {"constraints"},
    {"dola_layers"},
    {"encoder_no_repeat_ngram_size", 0},
    {"encoder_repetition_penalty", 1},
    {"exponential_decay_length_penalty"},
    {"force_bos_token_to_be_generated", 0},
    {"force_words_ids"},
    {"guidance_scale", 1},
    {"is_assistant", 0},
    {"max_time"},
    {"num_beams", 1},
    {"num_return_sequences", 1},
    {"token_healing", 0},
    {"watermarking_config"},
};

void refuse_if_asked_for(const JsonView& config, const Unimplemented& setting) {
  const std::optional<JsonView> value = config.find(setting.key);
  if (!value || (value->is_number() && value->number() == setting.neutral)) return;
  if (value->is_boolean() && static_cast<double>(value->boolean()) == setting.neutral) return;
  refuse_unsupported(*value, "asks for a way of generating that bitfold does not have",
                     "remove that key, or pass --ignore-generation-config");
}

void refuse_unimplemented(const JsonView& config) {
  for (const Unimplemented& setting : kUnimplemented) refuse_if_asked_for(config, setting);
  if (config.boolean_or("do_sample", false)) {
    refuse_if_asked_for(config, {"top_h"});
  } else if (config.number_or("top_k", 2) > 1) {
    refuse_if_asked_for(config, {"penalty_alpha", 0});  // contrastive search
  }
}

std::optional<JsonView> read_generation_config(const fs::path& folder) {
  std::optional<JsonView> config = read_side_json(folder, kOwnFile);
  if (config) return config;
  config = JsonView::read_if_present(folder / "config.json");
  return config && !config->has("eos_token_id") ? text_config_of(*config) : config;
}

/// A key may hold one value, or a list.
std::vector<JsonView> values_of(const JsonView& config, std::string_view key) {
  const std::optional<JsonView> value = config.find(key);
  if (!value) return {};
  return value->is_array() ? value->items() : std::vector{*value};
}

std::vector<Token> tokens_of(const std::vector<JsonView>& ids) {
  std::vector<Token> tokens;
  for (const JsonView& id : ids) {
    tokens.push_back(static_cast<Token>(id.integer()));
    if (tokens.back() != id.integer()) id.fail("is not a token id", "correct the file");
  }
  return tokens;
}

std::vector<Token> sequence_of(const JsonView& ids) {
  if (ids.items().empty()) ids.fail("has no token ids", kCorrectIt);
  return tokens_of(ids.items());
}

float number_within(const JsonView& config, std::string_view key, double fallback, double lowest,
                    double highest) {
  const double value = config.number_or(key, fallback);
  const bool in_range = value >= lowest && value <= highest;
  if (!in_range) config.at(key).fail(fmt::format("should be from {} to {}", lowest, highest), kCorrectIt);
  return static_cast<float>(value);
}

Sampling sampling_of(const JsonView& config) {
  if (!config.boolean_or("do_sample", false)) return {};
  const auto cutoff = [&](std::string_view key) {
    const double value = config.number_or(key, 0);
    return static_cast<float>(value > 0 && value < 1 ? value : 0);
  };
  constexpr double kTransformersTopK = 50;
  return {.temperature = number_within(config, "temperature", 1, 0, Sampling::kMaxTemperature),
          .top_k = static_cast<size_t>(std::clamp(config.number_or("top_k", kTransformersTopK), 0.0, 1e9)),
          .top_p = number_within(config, "top_p", 1, 0, 1),
          .min_p = number_within(config, "min_p", 0, 0, 1),
          .typical_p = number_within(config, "typical_p", 1, 0, 1),
          .epsilon_cutoff = cutoff("epsilon_cutoff"),
          .eta_cutoff = cutoff("eta_cutoff")};
}

std::vector<SequenceBias> biases_of(const JsonView& config) {
  constexpr double kLargestBias = 1e30;  // no logit can make up for it, and sums of it stay finite
  std::map<std::vector<Token>, float> by_sequence;
  for (const JsonView& entry : values_of(config, "sequence_bias")) {
    const std::vector<JsonView> pair = entry.items();
    if (pair.size() != 2 || std::isnan(pair[1].number()))
      entry.fail("should be [token ids, bias]", kCorrectIt);
    by_sequence[sequence_of(pair[0])] =
        static_cast<float>(std::clamp(pair[1].number(), -kLargestBias, kLargestBias));
  }
  const std::vector<Token> end_tokens = tokens_of(values_of(config, "eos_token_id"));
  for (const JsonView& entry : values_of(config, "bad_words_ids")) {
    const std::vector<Token> word = sequence_of(entry);
    if (word.size() > 1 || std::ranges::count(end_tokens, word[0]) == 0) by_sequence[word] = -INFINITY;
  }
  std::vector<SequenceBias> biases;
  biases.reserve(by_sequence.size());
  for (const auto& [tokens, bias] : by_sequence) biases.push_back({tokens, bias});
  return biases;
}

LogitRules rules_of(const JsonView& config) {
  const std::vector<Token> forced_first = tokens_of(values_of(config, "forced_bos_token_id"));
  return {
      .biases = biases_of(config),
      .repetition_penalty = number_within(config, "repetition_penalty", 1, LogitRules::kMinRepetitionPenalty,
                                          LogitRules::kMaxRepetitionPenalty),
      .no_repeat_ngram_size = config.count_or("no_repeat_ngram_size", 0),
      .min_length = config.has("min_new_tokens") ? 0 : config.count_or("min_length", 0),
      .min_new_tokens = config.count_or("min_new_tokens", 0),
      .forced_first = forced_first.empty() ? std::nullopt : std::optional(forced_first.front()),
      .forced_last = tokens_of(values_of(config, "forced_eos_token_id")),
      .suppressed = tokens_of(values_of(config, "suppress_tokens")),
      .suppressed_at_first = tokens_of(values_of(config, "begin_suppress_tokens"))};
}

size_t max_length_of(const JsonView& config) {
  // transformers 4 wrote this default of its own into many a config.json, where it says nothing of the model.
  constexpr size_t kPlaceholder = 20;
  const size_t length = config.count_or("max_length", GenerationSettings::kNoLimit);
  const bool counts = length != kPlaceholder || config.origin().ends_with(kOwnFile);
  return counts && !config.has("max_new_tokens") ? length : GenerationSettings::kNoLimit;
}

}  // namespace

void GenerationSettings::limit_tokens(std::optional<size_t> asked, size_t usual) {
  max_tokens = asked.value_or(std::min(max_tokens, usual));
  if (asked) max_length = kNoLimit;
}

size_t GenerationSettings::max_tokens_after(size_t prompt_length) const {
  if (prompt_length < max_length) return std::min(max_tokens, max_length - prompt_length);
  throw Error(
      "the prompt",
      fmt::format("it has {} tokens, and the model's own max_length is {}", prompt_length, max_length),
      "say how many tokens to generate, with --max-tokens or a request's max_tokens");
}

GenerationSettings plain_generation(const fs::path& folder, const Tokenizer* tokenizer) {
  GenerationSettings settings{.tokenizer = tokenizer};
  for (const std::string_view file : std::initializer_list<std::string_view>{"config.json", kOwnFile}) {
    if (auto config = read_side_json(folder, file)) {
      if (!config->has("eos_token_id")) config = text_config_of(*config);
      std::ranges::copy(tokens_of(values_of(*config, "eos_token_id")),
                        std::back_inserter(settings.end_tokens));
    }
  }
  if (tokenizer != nullptr) {
    if (tokenizer->eos()) settings.end_tokens.push_back(*tokenizer->eos());
    settings.vocabulary_size = tokenizer->vocabulary_size();
  }
  return settings;
}

GenerationSettings default_generation(const fs::path& folder, const Tokenizer* tokenizer) {
  GenerationSettings settings = plain_generation(folder, tokenizer);
  const std::optional<JsonView> config = read_generation_config(folder);
  if (!config) return settings;
  settings.sampling = sampling_of(*config);
  settings.rules = rules_of(*config);
  for (const JsonView& stop : values_of(*config, "stop_strings")) {
    if (stop.string().empty()) stop.fail("is empty", kCorrectIt);
    if (tokenizer != nullptr) settings.stop_strings.push_back(stop.string());
  }
  settings.max_tokens = config->count_or("max_new_tokens", GenerationSettings::kNoLimit);
  settings.max_length = max_length_of(*config);
  refuse_unimplemented(*config);
  return settings;
}

Sampling default_sampling(const fs::path& folder) {
  const std::optional<JsonView> config = read_generation_config(folder);
  return config ? sampling_of(*config) : Sampling{};
}

}  // namespace bitfold
