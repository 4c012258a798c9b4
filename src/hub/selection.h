// Which of a repository's files a model needs. Many repositories hold the same weights several times over.
#pragma once

#include <string>

#include "base/file.h"
#include "hub/listing.h"

namespace bitfold {

/// The configs, tokenizer, shard index and documents.
RepoFiles select_side_files(const Listing& listing);

struct ModelFiles {
  RepoFiles weights;
  /// What a compressed format keeps beside its weights: small tensor files, and what SHA256SUMS lists.
  RepoFiles companions;
};

/// Reads the shard index and SHA256SUMS from `snapshot`. Throws if there are no safetensors weights.
ModelFiles select_model_files(const std::string& repository, const Listing& listing,
                              const fs::path& snapshot);

/// The file that is the weights or indexes them, if there is one under a usual name.
const RepoFile* find_entry_point(const Listing& listing);

}  // namespace bitfold
