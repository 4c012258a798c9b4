#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace bitfold {

namespace fs = std::filesystem;

/// Throws for a failed system call, with the usual fix for `error_number`. `action` is a verb: "read".
[[noreturn]] void throw_file_error(const fs::path& path, std::string_view action, int error_number);

bool is_readable(const fs::path& path);
/// Of a folder, whether files can be made in it.
bool is_writable(const fs::path& path);
/// Throws the Error for `action` on `name`, unless `path` is writable.
void require_write_access(const fs::path& path, const fs::path& name, std::string_view action);

/// An open file descriptor. Reads and writes at an offset are safe from several threads at once.
class File {
 public:
  enum class Mode {
    Read,
    Write,      ///< creates the file, or keeps its contents
    Overwrite,  ///< creates the file, or empties it
    Folder,     ///< to lock one; a link is not followed
  };

  File(fs::path path, Mode mode);
  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const fs::path& path() const { return path_; }
  uint64_t size() const;
  bool is_still_at_its_path() const;

  /// Everything from the current position on. Works on pipes too.
  std::string read_all() const;
  void write_at(uint64_t offset, std::span<const std::byte> bytes) const;
  void resize(uint64_t size) const;
  /// `resize`, claiming the blocks where the file system can. That finds a full disk before the work.
  void allocate(uint64_t size) const;
  /// Returns once the contents would survive a power cut.
  void sync() const;
  /// An exclusive advisory lock, held until the file is closed or the process dies.
  bool try_lock() const;

 private:
  friend class MappedFile;

  File(fs::path path, int flags);

  fs::path path_;
  int descriptor_;
};

/// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(fs::path path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const fs::path& path() const { return path_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  /// Takes `part` out of this process's resident memory. It stays readable.
  void release(std::span<const std::byte> part) const;

 private:
  fs::path path_;
  std::span<const std::byte> bytes_;
};

enum class LineEnds { Plain, AsStored };

/// A text file as UTF-8, without its byte-order mark. UTF-16 is converted, and by default so is CRLF.
std::string read_text(const fs::path& path, LineEnds line_ends = LineEnds::Plain);

/// Writes a whole file, which appears under its name only when complete.
void write_text(const fs::path& path, std::string_view text);

}  // namespace bitfold
