#pragma once

#include <string>

#include "base/progress.h"
#include "hub/cache.h"
#include "hub/remote.h"

namespace bitfold {

/// Brings files of one commit from the Hub into the cache.
class Downloader {
 public:
  Downloader(RemoteRepository& remote, const RepositoryCache& cache, std::string commit, Reporter& reporter);

  /// Adds to the snapshot those of `files` that it lacks. Each appears only when whole and checked.
  void fetch(const RepoFiles& files);

  /// Fills the hollow snapshot: links to those of `files` that the snapshot holds, and for each of the rest,
  /// which must be safetensors, a sparse file with the real header and length.
  void fetch_headers(const RepoFiles& files);

 private:
  uint64_t bytes_held(const RepoFile& file) const;
  void require_writable_cache() const;
  void require_space(uint64_t bytes) const;
  void fetch_file(const RepoFile& file, Progress& progress);
  void fetch_blob(const RepoFile& file, Progress& progress);
  bool complete_and_check(const RepoFile& file, const File& partial, Progress& progress);

  RemoteRepository& remote_;
  const RepositoryCache& cache_;
  std::string commit_;
  Reporter& reporter_;
};

}  // namespace bitfold
