#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/function_ref.h"
#include "base/os/file.h"

struct evp_md_ctx_st;

namespace bitfold {

/// A hash of bytes that arrive in parts.
class Digest {
 public:
  enum class Kind { Sha1, Sha256 };

  explicit Digest(Kind kind);

  void add(std::span<const std::byte> bytes);
  /// Little of the file stays resident. `now_and_then` may throw to cancel.
  void add_file(const fs::path& path, FunctionRef<void()> now_and_then);
  /// In lower-case hexadecimal.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> state_;
};

}  // namespace bitfold
