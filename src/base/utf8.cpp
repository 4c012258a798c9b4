#include "base/utf8.h"

#include <iterator>

#include <utf8proc.h>

namespace bitfold {

std::optional<size_t> find_invalid_utf8(std::string_view bytes) {
  for (std::string_view rest = bytes; !rest.empty();) {
    int32_t character = 0;
    const auto length =
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(rest.data()), std::ssize(rest), &character);
    if (length < 0) return bytes.size() - rest.size();
    rest.remove_prefix(length);
  }
  return std::nullopt;
}

}  // namespace bitfold
