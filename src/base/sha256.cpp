#include "base/sha256.h"

#include <algorithm>
#include <array>
#include <memory>

#include <fmt/core.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

namespace bitfold {

std::string sha256_of_file(const fs::path& path) {
  constexpr size_t kChunkBytes = size_t{16} << 20;
  const MappedFile file(path);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!state || EVP_DigestInit(state.get(), EVP_sha256()) == 0) throw std::bad_alloc();
  for (std::span<const std::byte> rest = file.bytes(); !rest.empty();) {
    const std::span<const std::byte> chunk = rest.first(std::min(kChunkBytes, rest.size()));
    EVP_DigestUpdate(state.get(), chunk.data(), chunk.size());
    file.release(chunk);
    rest = rest.subspan(chunk.size());
  }
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  EVP_DigestFinal(state.get(), digest.data(), nullptr);
  std::string hex;
  for (const unsigned char byte : digest) hex += fmt::format("{:02x}", byte);
  return hex;
}

}  // namespace bitfold
