#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace bitfold {

std::string to_base64(std::span<const std::byte> bytes);
/// Nothing unless it is base64, with its padding.
std::optional<std::string> from_base64(std::string_view digits);

}  // namespace bitfold
