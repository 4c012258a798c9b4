#include "base/sha256.h"

#include <array>

#include <fmt/core.h>
#include <openssl/sha.h>

namespace bitfold {

std::string sha256_of_file(const fs::path& path) {
  const MappedFile file(path);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(file.bytes().data()), file.bytes().size(), digest.data());
  std::string hex;
  for (const unsigned char byte : digest) hex += fmt::format("{:02x}", byte);
  return hex;
}

}  // namespace bitfold
