#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace bitfold {

/// The offset of the first byte of `bytes` that is not part of a whole, well-formed character.
std::optional<size_t> find_invalid_utf8(std::string_view bytes);

}  // namespace bitfold
