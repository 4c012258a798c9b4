// What any JSON must keep to, so that a hostile file is refused before it costs time or memory.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/os/file.h"

namespace bitfold {

/// The largest real files are tokenizers, of about 35 MB and two million values.
constexpr uint64_t kMaxJsonBytes = 64'000'000;

/// `read_text`, unless the file is too large.
std::string read_json_text(const fs::path& path);
/// Its size, its depth and its count of values, in one quick pass.
void require_json_limits(std::string_view text, std::string_view origin);

/// Where the string that opens at `opening` closes; past the end of the text if it never does.
size_t closing_quote(std::string_view text, size_t opening);

}  // namespace bitfold
