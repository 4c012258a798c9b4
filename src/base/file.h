#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace bitfold {

namespace fs = std::filesystem;

/// Throws the Error for a failed system call, with the usual fix for `error_number`. `action` is a verb:
/// "read".
[[noreturn]] void throw_file_error(const fs::path& path, std::string_view action, int error_number);

/// An open file descriptor. Reads and writes at an offset are safe from several threads at once.
class File {
 public:
  /// `flags` as for open(2).
  File(fs::path path, int flags);
  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const fs::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  uint64_t size() const;

  /// Everything from the current position on. Works on pipes too.
  std::string read_all() const;
  void write_at(uint64_t offset, std::span<const std::byte> bytes) const;
  void resize(uint64_t size) const;
  /// Returns once the contents would survive a power cut.
  void sync() const;
  /// An exclusive advisory lock, held until the file is closed or the process dies.
  bool try_lock() const;

 private:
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
