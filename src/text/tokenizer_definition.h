#pragma once

#include "text/tokenizer_config.h"

namespace bitfold {

/// tokenizer.json, and what the files beside it make of it.
struct TokenizerDefinition {
  explicit TokenizerDefinition(const fs::path& folder);

  JsonView file;
  TokenizerConfig config;
  /// The config's class, or the one that runs the file as it is.
  const TokenizerClass& implementation;
  /// The "model" options, "normalizer" and "decoder" that count: the file's, or the class's.
  JsonView steps;
  std::optional<JsonView> pre_tokenizer;
};

}  // namespace bitfold
