#include "api/run_options.h"

#include <random>

#include <fmt/core.h>

#include "bitfold/error.h"

namespace bitfold {

OptionGroup machine_options() {
  return {"Machine",
          {{"--threads", "N", "Threads to use (default: every available core)"},
           {"--isa", "NAME",
            "Instruction set: one of those that `bitfold info` lists (default: the one that it names)"},
           {"--device", "NAME", "cpu (default) or cuda"}}};
}

OptionGroup inference_options() {
  OptionGroup group = machine_options();
  group.options.push_back({"--exact", "", "Run the format's float32 definition, not the tuned kernels"});
  group.options.push_back(
      {"--activation-bits", "N",
       "Overrule the file: 2, 3, 4, 6, 8 or 16 bits for orbitquant; 8 or 16 for slidesparse"});
  return group;
}

OptionGroup model_options() {
  OptionGroup group = inference_options();
  group.options.push_back(
      {"--cache-type", "TYPE", "f16 (default), or q8, which halves the cache of keys and values"});
  return group;
}

OptionSpec draft_option(std::string_view usual) {
  return {"--draft", "SOURCE",
          fmt::format(
              "Guess tokens ahead, which changes only the speed: ngram, none, or a small MODEL (default {})",
              usual)};
}

OptionGroup engine_options() {
  return {"Engine",
          {draft_option("ngram; cuda none"),
           {"--cache-size", "SIZE",
            "Memory for all caches, as in 2GB (default: up to a quarter of the machine's)"},
           {"--no-prefix-cache", "", "Run each prompt whole, and keep nothing of it"}}};
}

RuntimeOptions inference_runtime_options(const Options& options) {
  constexpr int64_t kMaxThreads = 1024;
  RuntimeOptions runtime;
  runtime.threads = options.integer("--threads", 1, kMaxThreads).value_or(0);
  if (const auto isa = options.choice("--isa", isa_names())) {
    runtime.isa = require_isa(*isa);
  }
  if (options.choice("--device", {"cpu", "cuda"}) == "cuda") runtime.device = Device::Cuda;
  runtime.exact = options.has("--exact");
  runtime.activation_bits = options.integer("--activation-bits", 1);
  return runtime;
}

RuntimeOptions runtime_options(const Options& options) {
  RuntimeOptions runtime = inference_runtime_options(options);
  runtime.activation_bits.reset();  // here it is an option of a method
  return runtime;
}

RuntimeOptions cpu_runtime_options(const Options& options) {
  const RuntimeOptions runtime = runtime_options(options);
  if (runtime.device == Device::Cpu) return runtime;
  throw UsageError("--device cuda", "this command works only on the CPU",
                   "leave the option out: it is for `compress`, and the commands that run a model");
}

OptionSpec max_tokens_option(std::string help) {
  return {.name = "--max-tokens", .value = "N", .help = std::move(help), .short_name = 'n'};
}

OptionSpec ignore_generation_config_option() {
  return {"--ignore-generation-config", "",
          "Take only the end tokens from the model's generation_config.json"};
}

GenerationSettings own_generation(const fs::path& folder, const Tokenizer& tokenizer,
                                  const Options& options) {
  return options.has("--ignore-generation-config") ? plain_generation(folder, &tokenizer)
                                                   : default_generation(folder, &tokenizer);
}

OptionSpec special_tokens_option() {
  return {"--special-tokens-in-messages", "",
          "Read a special token that a message spells as that token, which lets it forge a turn"};
}

SpecialTokensInMessages special_tokens_in_messages(const Options& options) {
  return options.has(special_tokens_option().name) ? SpecialTokensInMessages::AsTokens
                                                   : SpecialTokensInMessages::AsText;
}

std::vector<OptionSpec> token_choice_options() {
  return {{"--temperature", "T", "0 always takes the most likely token"},
          {"--top-k", "K", "Keep the K most likely tokens; 0 keeps all"},
          {"--top-p", "P", "Keep the most likely tokens that together have probability P"},
          {"--min-p", "P", "Keep tokens at least P times as likely as the best"}};
}

OptionGroup sampling_options() {
  std::vector<OptionSpec> options = token_choice_options();
  options.insert(options.end(),
                 {{"--repetition-penalty", "R", "Above 1, makes tokens that are in the text less likely"},
                  {"--seed", "N", "Makes sampling repeatable"},
                  ignore_generation_config_option()});
  return {"Sampling (defaults: the model's generation_config.json, or else greedy)", options};
}

Sampling with_token_choice(Sampling sampling, const Options& options) {
  // A filter alone asks for sampling, even from a model that is greedy by default.
  const bool filtered = options.has("--top-k") || options.has("--top-p") || options.has("--min-p");
  if (filtered && sampling.temperature == 0) sampling.temperature = 1;
  sampling.temperature = static_cast<float>(
      options.number("--temperature", 0, Sampling::kMaxTemperature).value_or(sampling.temperature));
  sampling.top_k = options.integer("--top-k", 0).value_or(sampling.top_k);
  sampling.top_p = static_cast<float>(options.number("--top-p", 0, 1).value_or(sampling.top_p));
  sampling.min_p = static_cast<float>(options.number("--min-p", 0, 1).value_or(sampling.min_p));
  return sampling;
}

GenerationSettings with_overrides(GenerationSettings settings, const Options& options,
                                  size_t default_max_tokens) {
  settings.limit_tokens(options.integer("--max-tokens", 0, kMaxTokens), default_max_tokens);
  float& penalty = settings.rules.repetition_penalty;
  penalty = static_cast<float>(options
                                   .number("--repetition-penalty", LogitRules::kMinRepetitionPenalty,
                                           LogitRules::kMaxRepetitionPenalty)
                                   .value_or(penalty));
  settings.sampling = with_token_choice(settings.sampling, options);
  settings.sampling.seed = options.integer("--seed", 0).value_or(std::random_device{}());
  return settings;
}

}  // namespace bitfold
