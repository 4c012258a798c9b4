// What the commands that run a model share.
#pragma once

#include "cli/command.h"
#include "model/decoder.h"
#include "model/sampler.h"

namespace bitfold::cli {

/// The largest count of tokens that an option takes.
constexpr int64_t kMaxTokens = int64_t{1} << 40;

/// The model that the argument MODEL names, and the machine to run it on.
struct LoadedModel {
  LoadedModel(const Options& options, Console& console);

  fs::path folder() const;

  Runtime runtime;
  fs::path path;
  Decoder decoder;
};

/// `-n`, or `--max-tokens`.
OptionSpec max_tokens_option(std::string help);
/// `--temperature`, `--top-k`, `--top-p`, `--min-p` and `--seed`.
OptionGroup sampling_options();
/// `sampling`, overruled by those options. Without `--seed`, the seed is random.
Sampling with_overrides(Sampling sampling, const Options& options);

/// As `printable`, but keeps line feeds and tabs: for what a model writes.
std::string printable_lines(std::string_view text);

}  // namespace bitfold::cli
