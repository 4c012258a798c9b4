// Which of a repository's files a model needs. Many repositories hold the same weights several times over.
#pragma once

#include <string>

#include "base/files/weight_files.h"
#include "hub/hub.h"
#include "hub/listing.h"

namespace bitfold {

/// Each step reads from the snapshot what the steps before it chose. A file of unknown size counts as small.
class Selection {
 public:
  /// `listing` must outlive it.
  Selection(const HubName& name, const Listing& listing, const fs::path& snapshot);

  /// The configs, manifests, tokenizer and documents.
  RepoFiles side_files() const;
  /// The index of the weights' shards, if they have one.
  RepoFiles index() const;
  /// Throws if there are none as safetensors.
  RepoFiles weights() const;
  /// What else is read with the weights: sentence-transformers modules, the small tensor files of a
  /// compressed format, and what SHA256SUMS lists.
  RepoFiles companions() const;

  /// In place of all those, for a name that asks for a GGUF.
  RepoFiles gguf_parts() const;

  /// Whether the weights go by a name that tells how many files they have.
  bool has_entry_point() const { return find_entry_point(folder_, names_).has_value(); }

 private:
  const RepoFile& file(const std::string& name) const { return listing_.at(prefix_ + name); }
  bool is_side(const std::string& name) const;
  bool is_of_module(const fs::path& name, const FileNames& modules) const;
  FileNames module_folders() const;
  [[noreturn]] void fail_without_weights() const;

  const Listing& listing_;
  std::string model_;
  std::string gguf_;
  std::string prefix_;  ///< of the paths in the model's folder
  fs::path folder_;
  FileNames names_;
};

}  // namespace bitfold
