#include "base/os/file.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/buffer.h"
#include "base/os/staging.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

std::string_view usual_fix(int error_number) {
  switch (error_number) {
    case ENOENT:
    case ENOTDIR:
      return "check the path";
    case EISDIR:
      return "name a file, not a folder";
    case EACCES:
    case EPERM:
    case EROFS:
      return "check its permissions, or choose another place";
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
      return "free some space, or choose another disk";
    default:
      return "check the file and its disk, then try again";
  }
}

int flags_for(File::Mode mode) {
  switch (mode) {
    case File::Mode::Write:
      return O_WRONLY | O_CREAT;
    case File::Mode::Overwrite:
      return O_WRONLY | O_CREAT | O_TRUNC;
    case File::Mode::Folder:
      return O_RDONLY | O_DIRECTORY | O_NOFOLLOW;
    default:
      return O_RDONLY;
  }
}

}  // namespace

void throw_file_error(const fs::path& path, std::string_view action, int error_number) {
  const std::string reason = ascii_lower(std::generic_category().message(error_number));
  throw Error(path.string(), fmt::format("cannot {} it ({})", action, reason), usual_fix(error_number));
}

bool is_readable(const fs::path& path) { return access(path.c_str(), R_OK) == 0; }

bool is_writable(const fs::path& path) {
  return faccessat(AT_FDCWD, path.c_str(), fs::is_directory(path) ? W_OK | X_OK : W_OK, AT_EACCESS) == 0;
}

void require_write_access(const fs::path& path, const fs::path& name, std::string_view action) {
  if (!is_writable(path)) throw_file_error(name, action, errno);
}

File::File(fs::path path, Mode mode) : File(std::move(path), flags_for(mode)) {}

File::File(fs::path path, int flags)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) throw_file_error(path_, (flags & O_CREAT) != 0 ? "create" : "open", errno);
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

uint64_t File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) throw_file_error(path_, "examine", errno);
  if (S_ISDIR(status.st_mode)) throw_file_error(path_, "read", EISDIR);
  return status.st_size;
}

bool File::is_still_at_its_path() const {
  struct stat opened{};
  struct stat named{};
  return fstat(descriptor_, &opened) == 0 && stat(path_.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

std::string File::read_all() const {
  std::string contents;
  contents.reserve(size());
  std::array<char, 1 << 16> chunk;
  while (const ssize_t count = read(descriptor_, chunk.data(), chunk.size())) {
    if (count > 0) {
      contents.append(chunk.data(), count);
    } else if (errno != EINTR) {
      throw_file_error(path_, "read", errno);
    }
  }
  return contents;
}

void File::write_at(uint64_t offset, std::span<const std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count =
        pwrite(descriptor_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_file_error(path_, "write", errno);
    done += count;
  }
  // Sets the disk going now, so that `sync` has little left to wait for.
  constexpr size_t kWorthFlushing = size_t{1} << 16;
  if (bytes.size() >= kWorthFlushing) {
    sync_file_range(descriptor_, static_cast<off_t>(offset), std::ssize(bytes), SYNC_FILE_RANGE_WRITE);
  }
}

void File::resize(uint64_t size) const {
  if (ftruncate(descriptor_, static_cast<off_t>(size)) != 0) throw_file_error(path_, "write", errno);
}

void File::allocate(uint64_t size) const {
  const bool claimed = fallocate(descriptor_, 0, 0, static_cast<off_t>(size)) == 0;
  if (!claimed && (errno == ENOSPC || errno == EDQUOT)) throw_file_error(path_, "write", errno);
  resize(size);
}

void File::sync() const {
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (fsync(descriptor_) != 0 && errno != EINVAL) throw_file_error(path_, "write", errno);
}

bool File::try_lock() const { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

MappedFile::MappedFile(fs::path path) : path_(std::move(path)) {
  const File file(path_, O_RDONLY | O_NONBLOCK);  // opening a pipe would wait for its writer
  const size_t size = file.size();
  if (size == 0) return;
  const void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor_, 0);
  if (start == MAP_FAILED) throw_file_error(path_, "map", errno);
  bytes_ = {static_cast<const std::byte*>(start), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::release(std::span<const std::byte> part) const {
  // One access can map a whole huge page of the file, neighbours included, so whole ones are dropped.
  const auto offset = static_cast<size_t>(part.data() - bytes_.data());
  const size_t first = offset / kHugePage * kHugePage;
  const size_t end = std::min(round_up(offset + part.size(), kHugePage), bytes_.size());
  madvise(const_cast<std::byte*>(bytes_.data() + first), end - first, MADV_DONTNEED);
}

void write_text(const fs::path& path, std::string_view text) {
  Staging staging(path);
  File(staging.path(), File::Mode::Write).write_at(0, std::as_bytes(std::span(text)));
  staging.commit();
}

}  // namespace bitfold
