#include "base/files/digest.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>
#include <openssl/evp.h>

#include "bitfold/error.h"

namespace bitfold {

Digest::Digest(Kind kind) : state_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (!state_ || EVP_DigestInit(state_.get(), kind == Kind::Sha1 ? EVP_sha1() : EVP_sha256()) != 1) {
    throw Error("OpenSSL", "it cannot hash a file", "allow SHA-1 and SHA-256 in its configuration");
  }
}

void Digest::add(std::span<const std::byte> bytes) {
  EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size());
}

void Digest::add_file(const fs::path& path, FunctionRef<void()> now_and_then) {
  constexpr size_t kChunkBytes = size_t{4} << 20;
  const MappedFile file(path);
  for (std::span<const std::byte> rest = file.bytes(); !rest.empty();) {
    const std::span<const std::byte> chunk = rest.first(std::min(kChunkBytes, rest.size()));
    add(chunk);
    file.release(chunk);
    now_and_then();
    rest = rest.subspan(chunk.size());
  }
}

std::string Digest::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal(state_.get(), digest.data(), &size);
  std::string hex;
  for (const unsigned char byte : std::span(digest).first(size)) hex += fmt::format("{:02x}", byte);
  return hex;
}

}  // namespace bitfold
