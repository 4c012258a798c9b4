#include "base/files/sha256.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/files/digest.h"
#include "base/files/model_file.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {

std::string sha256_of_file(const fs::path& path) {
  Digest digest(Digest::Kind::Sha256);
  digest.add_file(path, [] {});
  return digest.finish();
}

std::string sha256_of(std::string_view text) {
  Digest digest(Digest::Kind::Sha256);
  digest.add(std::as_bytes(std::span(text)));
  return digest.finish();
}

std::string read_checksum_list(const fs::path& folder) {
  constexpr uint64_t kMaxBytes = 4'000'000;
  const fs::path list = folder / kChecksumsFile;
  if (!has_model_file(list)) return {};
  if (fs::file_size(list) > kMaxBytes) {
    throw Error(list.string(), "it is larger than " + format_bytes(kMaxBytes),
                "check where the model came from");
  }
  return read_text(list);
}

// Each line is "<digest>  <path>", or "<digest> *<path>".
Checksums parse_checksums(std::string_view list) {
  Checksums checksums;
  for (const std::string_view line : split(list, '\n')) {
    if (trim(line).empty() || line.starts_with('#')) continue;
    const std::string_view digest = line.substr(0, line.find(' '));
    std::string_view path = trim(line.substr(digest.size()));
    if (path.starts_with('*')) path.remove_prefix(1);
    if (path.starts_with("./")) path.remove_prefix(2);
    checksums.emplace(path, ascii_lower(digest));
  }
  return checksums;
}

void expect_checksum(const fs::path& folder, const fs::path& file, std::string_view digest) {
  constexpr std::string_view kCopyAgain = "download or copy the model again";
  if (file.empty() || file.is_absolute() || std::ranges::count(file, "..") > 0) {
    throw Error(folder.string(),
                fmt::format("it has a checksum for '{}', which is not a file inside it", file.string()),
                kCopyAgain);
  }
  const fs::path path = folder / file;
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) {
    throw Error(path.string(), "it has a checksum, but is missing", kCopyAgain);
  }
  if (sha256_of_file(path) != digest) {
    throw Error(
        path.string(), "it does not match its SHA-256 checksum",
        fmt::format("{}, or delete {} if you changed the file on purpose", kCopyAgain, kChecksumsFile));
  }
}

}  // namespace bitfold
