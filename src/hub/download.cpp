#include "hub/download.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <future>
#include <utility>

#include <fmt/core.h>

#include "base/files/digest.h"
#include "base/os/staging.h"
#include "base/strings.h"
#include "hub/refusal.h"

namespace bitfold {
namespace {

/// Ready for the file's bytes, to give the hash that its tag is: LFS's, or else Git's.
Digest start_digest(const RepoFile& file) {
  if (is_sha256(file.etag)) return Digest(Digest::Kind::Sha256);
  Digest digest(Digest::Kind::Sha1);
  digest.add(std::as_bytes(std::span<const char>(fmt::format("blob {}{}", file.size, '\0'))));
  return digest;
}

/// The start of a safetensors file: a little-endian length, then that many bytes of JSON.
std::string read_header(RemoteRepository& remote, const std::string& commit, const RepoFile& file,
                        Progress& progress) {
  constexpr uint64_t kLengthBytes = 8;
  constexpr uint64_t kUsualHeader = 64 << 10;
  constexpr uint64_t kLongestHeader = 100'000'000;
  std::string header;
  const auto append = [&](std::string_view piece) {
    header += piece;
    progress.advance(0);
  };
  remote.read(commit, file, 0, std::min(kUsualHeader, file.size), append);
  uint64_t length = 0;
  for (size_t index = 0; index < std::min<size_t>(kLengthBytes, header.size()); ++index) {
    length |= uint64_t{static_cast<uint8_t>(header[index])} << (8 * index);
  }
  if (length > kLongestHeader || kLengthBytes + length > file.size) {
    throw Error(remote.name().repository + "/" + file.path, "it does not start with a safetensors header",
                "try another revision of the model");
  }
  remote.read(commit, file, header.size(), kLengthBytes + length, append);
  header.resize(kLengthBytes + length);
  return header;
}

void write_hollow_file(const fs::path& path, std::string_view header, uint64_t size) {
  unlink(path.c_str());  // Staging would write through an old link, into the snapshot
  Staging staging(path);
  const File file(staging.path(), File::Mode::Write);
  file.write_at(0, std::as_bytes(std::span(header)));
  file.resize(size);
  staging.commit();
}

}  // namespace

Downloader::Downloader(RemoteRepository& remote, const RepositoryCache& cache, std::string commit,
                       Reporter& reporter)
    : remote_(remote), cache_(cache), commit_(std::move(commit)), reporter_(reporter) {}

void Downloader::fetch(const RepoFiles& files) {
  const RepoFiles missing = missing_from(cache_.snapshot(commit_), files);
  if (missing.empty()) return;
  require_writable_cache();
  uint64_t total = 0;
  uint64_t held = 0;
  for (const RepoFile& file : missing) {
    total += file.size;
    held += bytes_held(file);
  }
  make_folder(cache_.folder() / "blobs");
  require_space(total - held);
  Progress progress(reporter_, "downloading " + remote_.name().repository, total, held);
  for (const RepoFile& file : missing) fetch_file(file, progress);
}

void Downloader::fetch_headers(const RepoFiles& files) {
  const fs::path snapshot = cache_.snapshot(commit_);
  const fs::path folder = cache_.hollow_snapshot(commit_);
  if (missing_from(folder, files).empty()) return;
  require_writable_cache();

  const RepoFiles wanted = missing_from(snapshot, missing_from(folder, files));
  Progress progress(reporter_, "reading the headers of " + remote_.name().repository, wanted.size());
  const File lock = cache_.lock("bitfold-headers", [&] { progress.advance(0); });
  for (const RepoFile& file : missing_from(folder, files)) {
    if (missing_from(snapshot, {file}).empty()) make_link(folder / file.path, snapshot / file.path);
  }

  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    RemoteRepository remote = remote_;
    try {
      for (size_t index = next++; index < wanted.size(); index = next++) {
        const RepoFile& file = wanted[index];
        if (!has_size(folder / file.path, file.size)) {
          write_hollow_file(folder / file.path, read_header(remote, commit_, file, progress), file.size);
        }
        progress.advance();
      }
    } catch (...) {
      next = wanted.size();
      throw;
    }
  };
  // A header costs round trips rather than bytes, and a large model has over a hundred. ThreadPool is no
  // use here: it spins while it waits.
  constexpr size_t kConnections = 8;
  std::vector<std::future<void>> lanes(std::min(kConnections, wanted.size()));
  for (std::future<void>& lane : lanes) lane = std::async(std::launch::async, take_turns);
  for (std::future<void>& lane : lanes) lane.get();
}

uint64_t Downloader::bytes_held(const RepoFile& file) const {
  // In this order, a download that another process finishes meanwhile is not missed.
  std::error_code error;
  const uint64_t partial = fs::file_size(cache_.partial_blob(file), error);
  if (has_size(cache_.blob(file), file.size)) return file.size;
  return error || partial > file.size ? 0 : partial;
}

void Downloader::require_writable_cache() const {
  if (cache_.is_writable()) return;
  throw HubUnavailable(cache_.folder().string(), "the cache is read-only, so nothing can be downloaded",
                       "set HF_HOME to a folder that you can write to");
}

void Downloader::require_space(uint64_t bytes) const {
  std::error_code error;
  const fs::space_info space = fs::space(cache_.folder(), error);
  // Some network file systems report no capacity at all.
  if (error || space.capacity == 0 || bytes <= space.available) return;
  throw Error(cache_.folder().string(),
              fmt::format("the download needs {} and the disk has {} free", format_bytes(bytes),
                          format_bytes(space.available)),
              "free some space, or set HF_HOME to a folder on a larger disk");
}

void Downloader::fetch_file(const RepoFile& file, Progress& progress) {
  bool warned = false;
  uint64_t seen = bytes_held(file);
  const File lock = cache_.lock(file.etag, [&] {
    if (!std::exchange(warned, true)) {
      reporter_.warn(printable(fmt::format("waiting for another process that is downloading {}", file.path)));
    }
    const uint64_t held = std::max(seen, bytes_held(file));
    progress.advance(held - std::exchange(seen, held));
  });
  const fs::path link = cache_.snapshot(commit_) / file.path;
  if (has_size(link, file.size)) return;
  if (!has_size(cache_.blob(file), file.size)) fetch_blob(file, progress);
  make_link(link, cache_.blob(file));
}

void Downloader::fetch_blob(const RepoFile& file, Progress& progress) {
  const File partial(cache_.partial_blob(file), File::Mode::Write);
  if (partial.size() > file.size) partial.resize(0);
  const bool resumed = partial.size() > 0;
  bool sound = complete_and_check(file, partial, progress);
  if (!sound && resumed) {
    // The fault may lie in what an earlier run left.
    partial.resize(0);
    sound = complete_and_check(file, partial, progress);
  }
  if (!sound) {
    unlink(partial.path().c_str());
    throw Error(remote_.name().repository + "/" + file.path,
                "the download does not match the Hub's hash of it",
                "try again, and if it persists check your proxy or HF_ENDPOINT");
  }
  partial.sync();
  const fs::path blob = cache_.blob(file);
  if (std::rename(partial.path().c_str(), blob.c_str()) != 0) throw_file_error(blob, "create", errno);
}

bool Downloader::complete_and_check(const RepoFile& file, const File& partial, Progress& progress) {
  Digest hash = start_digest(file);
  hash.add_file(partial.path(), [&] { progress.advance(0); });
  uint64_t offset = partial.size();
  remote_.read(commit_, file, offset, file.size, [&](std::string_view piece) {
    const auto bytes = std::as_bytes(std::span(piece));
    partial.write_at(offset, bytes);
    hash.add(bytes);
    offset += bytes.size();
    progress.advance(bytes.size());
  });
  const bool is_hash = is_sha256(file.etag) || is_git_sha1(file.etag);
  return !is_hash || hash.finish() == file.etag;
}

}  // namespace bitfold
