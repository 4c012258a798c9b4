#pragma once

#include <string>

#include "base/file.h"

namespace bitfold {

/// A file's SHA-256, in lower-case hexadecimal.
std::string sha256_of_file(const fs::path& path);

}  // namespace bitfold
