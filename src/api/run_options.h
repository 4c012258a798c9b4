// The options that say where and how a model runs.
#pragma once

#include "base/options.h"
#include "kernels/runtime.h"
#include "model/sampler.h"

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
/// The first refuses any device but the CPU.
RuntimeOptions runtime_options(const Options& options);
RuntimeOptions inference_runtime_options(const Options& options);

/// `--max-tokens`, where it limits an answer.
OptionSpec max_tokens_option(std::string help = "The most tokens to generate (default 256)");
size_t max_tokens(const Options& options);

/// `--temperature`, `--top-k`, `--top-p`, `--min-p` and `--seed`.
OptionGroup sampling_options();
/// `sampling`, overruled by those options. Without `--seed`, the seed is random.
Sampling with_overrides(Sampling sampling, const Options& options);

}  // namespace bitfold
