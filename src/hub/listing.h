#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json_view.h"

namespace bitfold {

/// One file of a repository at one commit.
struct RepoFile {
  std::string path;
  uint64_t size = 0;
  /// What names the contents in the cache: their SHA-256 in large-file storage, and otherwise Git's SHA-1. A
  /// mirror may have tags of its own.
  std::string etag;

  /// If not, only the path is known.
  bool is_described() const { return !etag.empty(); }
};

using RepoFiles = std::vector<RepoFile>;

/// Every file of a commit, by path. Paths and tags have been checked, and are safe as file names.
using Listing = std::map<std::string, RepoFile, std::less<>>;

bool is_commit_hash(std::string_view text);
bool is_git_sha1(std::string_view text);
bool is_sha256(std::string_view text);

/// Whether a size and a tag from a server can be used as they are.
bool has_valid_description(const RepoFile& file);

/// Adds one page of the Hub's tree. Returns false if its hashes are masked, as a gated model's are.
bool add_tree_page(const JsonView& page, Listing& listing);

/// The files that a model's info names, none of them described.
Listing list_siblings(const JsonView& info);

/// The form in which huggingface_hub keeps a listing in the cache.
Listing read_listing(const fs::path& path);
void write_listing(const fs::path& path, const Listing& listing);

}  // namespace bitfold
