// The options that say where and how a model runs.
#pragma once

#include "backends/runtime.h"
#include "base/options.h"
#include "engine/generation_settings.h"
#include "text/chat_template.h"

namespace bitfold {

struct OptionGroup {
  std::string title;
  std::vector<OptionSpec> options;
};

/// The largest count of tokens that an option takes.
constexpr int64_t kMaxTokens = int64_t{1} << 40;

/// `--threads`, `--isa` and `--device`; for commands that run a model, `--exact` and `--activation-bits` too.
OptionGroup machine_options();
OptionGroup inference_options();
/// With `--cache-type` too, for a whole model.
OptionGroup model_options();
/// The first refuses any device but the CPU.
RuntimeOptions runtime_options(const Options& options);
RuntimeOptions cpu_runtime_options(const Options& options);
RuntimeOptions inference_runtime_options(const Options& options);

/// `--draft`; and with it, `--cache-size` and `--no-prefix-cache`.
OptionSpec draft_option(std::string_view usual);
OptionGroup engine_options();

/// `--max-tokens`, where it limits an answer.
constexpr size_t kDefaultMaxTokens = 256;
OptionSpec max_tokens_option(std::string help = "The most tokens to generate (default 256)");

/// `--ignore-generation-config`, and the model's own settings as far as it lets them count.
OptionSpec ignore_generation_config_option();
GenerationSettings own_generation(const fs::path& folder, const Tokenizer& tokenizer, const Options& options);

/// `--special-tokens-in-messages`.
OptionSpec special_tokens_option();
SpecialTokensInMessages special_tokens_in_messages(const Options& options);

/// Those of `sampling_options` that a Sampling holds, less the seed.
std::vector<OptionSpec> token_choice_options();
Sampling with_token_choice(Sampling sampling, const Options& options);
/// The sampling options of `run`, and `--ignore-generation-config`.
OptionGroup sampling_options();
/// `settings`, overruled by those options and by `--max-tokens`. Without `--seed`, the seed is random.
GenerationSettings with_overrides(GenerationSettings settings, const Options& options,
                                  size_t default_max_tokens = kDefaultMaxTokens);

}  // namespace bitfold
