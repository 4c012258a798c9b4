// One repository's part of the cache that huggingface_hub also reads and writes:
//
//   .locks/models--org--name/<hash>.lock    held while that blob is fetched
//   models--org--name/
//     blobs/<hash>                          a file's contents; <hash>.incomplete on the way
//     refs/<revision>                       the commit that a branch or tag stood for
//     snapshots/<commit>/<path>             a relative link to a blob
//     trees/<commit>.json                   every file of the commit; we only read it
//     bitfold-trees/<commit>.json           the same, ours alone
//     bitfold-headers/<commit>/<path>       ours alone: a model with hollow weights
//
// Offline, huggingface_hub refuses a snapshot that lacks any file in trees/, and we fetch only some.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "base/os/file.h"
#include "hub/listing.h"

namespace bitfold {

class RepositoryCache {
 public:
  RepositoryCache(const fs::path& root, std::string_view repository);

  const fs::path& folder() const { return folder_; }
  fs::path blob(const RepoFile& file) const { return folder_ / "blobs" / file.etag; }
  fs::path partial_blob(const RepoFile& file) const { return blob(file) += ".incomplete"; }
  fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  fs::path hollow_snapshot(const std::string& commit) const { return folder_ / "bitfold-headers" / commit; }

  /// A cache that is shared, or part of an image, may not be. Its records are then left as they are.
  bool is_writable() const;

  std::optional<std::string> commit_of(const std::string& revision) const;
  void save_commit(const std::string& revision, const std::string& commit) const;

  /// Nothing if there is none that can be read.
  std::optional<Listing> listing(const std::string& commit) const;
  void save_listing(const std::string& commit, const Listing& listing) const;
  /// What a snapshot holds, for a cache with no listing, as transformers leaves it.
  Listing survey(const std::string& commit) const;

  /// Waits for the lock called `name`, which is held until the result is closed.
  File lock(const std::string& name, FunctionRef<void()> while_waiting) const;

 private:
  fs::path folder_;
  fs::path locks_;
};

/// Whether a file of that size is at `path`, or at the end of a link there.
bool has_size(const fs::path& path, uint64_t size);
/// Those of `files` that `folder` does not hold.
RepoFiles missing_from(const fs::path& folder, RepoFiles files);

void make_folder(const fs::path& path);
/// Puts a relative link to `target` in place of whatever is at `link`.
void make_link(const fs::path& link, const fs::path& target);

}  // namespace bitfold
