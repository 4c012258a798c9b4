#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_view.h"

namespace bitfold {

/// One file of a repository at one commit.
struct RepoFile {
  std::string path;
  uint64_t size = 0;
  std::string git_sha1;
  std::string lfs_sha256;  ///< empty unless the file is in large-file storage
  std::string xet_hash;    ///< of use only to huggingface_hub, which shares our listings

  /// The hash of the contents, which names them in the cache.
  const std::string& hash() const { return lfs_sha256.empty() ? git_sha1 : lfs_sha256; }
};

using RepoFiles = std::vector<RepoFile>;

/// Every file of a commit, by path. Paths and hashes have been checked, and are safe as file names.
using Listing = std::map<std::string, RepoFile, std::less<>>;

/// Whether `path` stays inside whatever folder it is appended to.
bool is_inner_path(std::string_view path);
bool is_commit_hash(std::string_view text);

/// Adds one page of the Hub's answer. Returns false if its hashes are masked, as a gated model's are.
bool add_tree_page(const JsonView& page, Listing& listing);

/// The form in which huggingface_hub keeps a listing in the cache.
Listing read_listing(const fs::path& path);
void write_listing(const fs::path& path, const Listing& listing);

}  // namespace bitfold
