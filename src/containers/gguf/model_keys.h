// A model as a GGUF's architecture and keys: the reverse of hyperparameters.h.
#pragma once

#include "containers/gguf/hyperparameters.h"

namespace bitfold::gguf {

constexpr std::string_view kWriteFolder = "write a folder instead, with another method";

struct ModelKeys {
  const Architecture* architecture = nullptr;
  Metadata metadata;
  /// Most models have none.
  RopeFactors rope_factors{};
  std::vector<std::string> notes{};
};

/// Throws Unsupported unless a reader of these keys would compute what `config` describes.
ModelKeys keys_of(const JsonView& config, size_t vocabulary_size);

}  // namespace bitfold::gguf
