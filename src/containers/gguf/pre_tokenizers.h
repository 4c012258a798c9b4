// A GGUF names the way in which its tokenizer cuts text into words. These are the names that bitfold knows.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bitfold::gguf {

struct PreTokenizer {
  /// With spaces between. The first is the one that is written.
  std::string_view names;
  /// Each cuts the pieces of the one before, as `tokenizers` spells it.
  std::vector<std::string> patterns;
  /// A word that is a token is taken whole.
  bool ignores_merges = false;
  bool adds_bos = false;
  /// The models of this name normalise to NFC, although llama.cpp does not.
  bool composes = false;

  std::string_view name() const { return names.substr(0, names.find(' ')); }
};

/// What a ByteLevel step cuts by, if it cuts.
constexpr const char* kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr const char* kDigitPattern = R"(\p{N})";

std::span<const PreTokenizer> pre_tokenizers();

}  // namespace bitfold::gguf
