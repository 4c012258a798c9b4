#include "base/base64.h"

#include <openssl/evp.h>

#include "base/arithmetic.h"

namespace bitfold {

std::string to_base64(std::span<const std::byte> bytes) {
  std::string digits(4 * ceil_div(bytes.size(), size_t{3}) + 1, '\0');
  digits.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(digits.data()),
                                reinterpret_cast<const unsigned char*>(bytes.data()),
                                static_cast<int>(bytes.size())));
  return digits;
}

std::optional<std::string> from_base64(std::string_view digits) {
  std::string bytes(digits.size(), '\0');
  const int length =
      EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(digits.data()), static_cast<int>(digits.size()));
  const int padding = digits.ends_with("==") ? 2 : digits.ends_with('=') ? 1 : 0;
  if (length < padding) return std::nullopt;
  bytes.resize(length - padding);
  return bytes;
}

}  // namespace bitfold
