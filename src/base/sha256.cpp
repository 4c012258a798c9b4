#include "base/sha256.h"

#include <algorithm>
#include <array>
#include <memory>

#include <fmt/core.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include "base/strings.h"
#include "bitfold/error.h"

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

// Each line is "<digest>  <path>", or "<digest> *<path>".
Checksums read_checksums(const fs::path& folder) {
  Checksums checksums;
  std::error_code ignored;
  if (!fs::exists(folder / kChecksumsFile, ignored)) return checksums;
  const std::string text = read_text(folder / kChecksumsFile);
  for (const std::string_view line : split(text, '\n')) {
    if (trim(line).empty() || line.starts_with('#')) continue;
    const std::string_view digest = line.substr(0, line.find(' '));
    std::string_view path = trim(line.substr(digest.size()));
    if (path.starts_with('*')) path.remove_prefix(1);
    if (path.starts_with("./")) path.remove_prefix(2);
    checksums.emplace(path, ascii_lower(digest));
  }
  return checksums;
}

void expect_checksum(const fs::path& folder, const fs::path& file, std::string_view digest) {
  constexpr std::string_view kCopyAgain = "download or copy the model again";
  if (file.empty() || file.is_absolute() || std::ranges::count(file, "..") > 0) {
    throw Error(folder.string(),
                fmt::format("it has a checksum for '{}', which is not a file inside it", file.string()),
                kCopyAgain);
  }
  const fs::path path = folder / file;
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) {
    throw Error(path.string(), "it has a checksum, but is missing", kCopyAgain);
  }
  if (sha256_of_file(path) != digest) {
    throw Error(path.string(), "it does not match its SHA-256 checksum", kCopyAgain);
  }
}

}  // namespace bitfold
