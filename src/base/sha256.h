#pragma once

#include <map>
#include <string>

#include "base/file.h"

namespace bitfold {

/// A file's SHA-256, in lower-case hexadecimal.
std::string sha256_of_file(const fs::path& path);

constexpr const char* kChecksumsFile = "SHA256SUMS";

/// Digests by relative path.
using Checksums = std::map<std::string, std::string>;

/// What the folder's list says, as sha256sum writes it. Empty if it has no list.
Checksums read_checksums(const fs::path& folder);

/// Throws unless `file` is in the folder and has this digest.
void expect_checksum(const fs::path& folder, const fs::path& file, std::string_view digest);

}  // namespace bitfold
