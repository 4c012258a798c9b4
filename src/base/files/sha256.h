#pragma once

#include <map>
#include <string>

#include "base/os/file.h"

namespace bitfold {

/// A file's SHA-256, in lower-case hexadecimal.
std::string sha256_of_file(const fs::path& path);
std::string sha256_of(std::string_view text);

constexpr const char* kChecksumsFile = "SHA256SUMS";

/// Digests by relative path.
using Checksums = std::map<std::string, std::string>;

/// The text of the folder's list. Empty if it has none.
std::string read_checksum_list(const fs::path& folder);
/// From lines as sha256sum writes them.
Checksums parse_checksums(std::string_view list);
inline Checksums read_checksums(const fs::path& folder) {
  return parse_checksums(read_checksum_list(folder));
}

/// Throws unless `file` is in the folder and has this digest.
void expect_checksum(const fs::path& folder, const fs::path& file, std::string_view digest);

}  // namespace bitfold
