// A byte-level vocabulary spells each byte as a printable character: itself where Latin-1 prints it, and
// otherwise the next one from U+0100 on. So a space is "Ġ".
#pragma once

#include <string>
#include <string_view>

namespace bitfold {

std::string to_byte_level(std::string_view bytes);

/// A token with a character that spells no byte, as added tokens may have, is returned as it is.
std::string from_byte_level(std::string_view token);

}  // namespace bitfold
