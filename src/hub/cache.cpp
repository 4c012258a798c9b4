#include "hub/cache.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

/// Guards the refs and listings, since `write_text` refuses a second writer rather than wait for it.
constexpr const char* kRecordsLock = "bitfold-records";
constexpr const char* kOwnListings = "bitfold-trees";

std::string folder_name(std::string_view repository) {
  std::string name = "models";
  for (const std::string_view part : split(repository, '/')) name.append("--").append(part);
  return name;
}

/// Whether files can be made in a folder, once it is made itself.
bool can_write_in(const fs::path& folder) {
  std::error_code error;
  fs::path nearest = fs::absolute(folder, error);
  while (!fs::exists(nearest, error) && nearest.has_relative_path()) nearest = nearest.parent_path();
  return fs::is_directory(nearest, error) && is_writable(nearest);
}

}  // namespace

RepositoryCache::RepositoryCache(const fs::path& root, std::string_view repository)
    : folder_(root / folder_name(repository)), locks_(root / ".locks" / folder_name(repository)) {}

bool RepositoryCache::is_writable() const {
  return std::ranges::all_of(std::array{locks_, folder_, folder_ / "blobs", folder_ / "refs",
                                        folder_ / "snapshots", folder_ / kOwnListings},
                             can_write_in);
}

std::optional<std::string> RepositoryCache::commit_of(const std::string& revision) const {
  if (is_commit_hash(revision)) return revision;
  const fs::path ref = folder_ / "refs" / revision;
  std::error_code ignored;
  if (!fs::is_regular_file(ref, ignored)) return std::nullopt;
  std::string commit(trim(read_text(ref)));
  if (!is_commit_hash(commit)) return std::nullopt;
  return commit;
}

void RepositoryCache::save_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit || !is_writable()) return;
  const File held = lock(kRecordsLock, [] {});
  write_text(folder_ / "refs" / revision, commit);
}

std::optional<Listing> RepositoryCache::listing(const std::string& commit) const {
  for (const char* records : {"trees", kOwnListings}) {
    try {
      return read_listing(folder_ / records / (commit + ".json"));
    } catch (const Error&) {
      continue;  // the Hub can be asked again
    }
  }
  return std::nullopt;
}

void RepositoryCache::save_listing(const std::string& commit, const Listing& listing) const {
  if (!is_writable()) return;
  const File held = lock(kRecordsLock, [] {});
  write_listing(folder_ / kOwnListings / (commit + ".json"), listing);
}

Listing RepositoryCache::survey(const std::string& commit) const {
  const fs::path root = snapshot(commit);
  Listing listing;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root, error)) {
    const std::string path = entry.path().lexically_relative(root);
    if (entry.is_regular_file(error)) listing[path] = {.path = path};
  }
  return listing;
}

File RepositoryCache::lock(const std::string& name, FunctionRef<void()> while_waiting) const {
  make_folder(locks_);
  File file(locks_ / (name + ".lock"), File::Mode::Write);
  while (!file.try_lock()) {
    while_waiting();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return file;
}

bool has_size(const fs::path& path, uint64_t size) {
  std::error_code error;
  return fs::file_size(path, error) == size && !error;
}

RepoFiles missing_from(const fs::path& folder, RepoFiles files) {
  std::erase_if(files, [&](const RepoFile& file) {
    std::error_code ignored;
    return file.is_described() ? has_size(folder / file.path, file.size)
                               : fs::is_regular_file(folder / file.path, ignored);
  });
  return files;
}

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw_file_error(path, "create", error.value());
}

void make_link(const fs::path& link, const fs::path& target) {
  make_folder(link.parent_path());
  unlink(link.c_str());
  std::error_code error;
  fs::create_symlink(target.lexically_relative(link.parent_path()), link, error);
  if (error) {
    throw Error(link.string(), "cannot make it a symbolic link (" + ascii_lower(error.message()) + ")",
                "set HF_HOME to a writable folder on a disk that has links");
  }
}

}  // namespace bitfold
