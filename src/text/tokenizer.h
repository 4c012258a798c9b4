#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/os/file.h"
#include "text/byte_range.h"
#include "text/detokenizer.h"
#include "text/token.h"

namespace bitfold {

/// Turns text into token ids as transformers' `AutoTokenizer` does. Safe to share between threads.
class Tokenizer {
 public:
  /// Reads tokenizer.json, and the files beside it that have a say.
  explicit Tokenizer(const fs::path& folder);
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  /// Whether to add what the post-processor puts around a text, such as BOS.
  enum class Specials { Add, Omit };

  /// `origin` names the text in the error for invalid UTF-8.
  std::vector<Token> encode(std::string_view text, Specials specials,
                            std::string_view origin = "the text") const;
  /// As `encode` with `Specials::Omit`, but a special token whose spelling has a byte in `foreign` is read as
  /// ordinary text.
  std::vector<Token> encode_prompt(std::string_view text, std::span<const ByteRange> foreign,
                                   std::string_view origin = "the text") const;

  /// What one token stands for in the middle of a text, which may be part of a character. A special token is
  /// spelled out.
  std::string bytes_of(Token token) const;
  /// Whether it gives no text in a TextStream.
  bool is_special(Token token) const;

  /// What `Specials::Add` puts before a text: BOS, or nothing.
  const std::vector<Token>& prefix() const;
  /// What it puts after one.
  const std::vector<Token>& suffix() const;
  /// The end-of-sequence token that the tokenizer's files name.
  std::optional<Token> eos() const;
  /// One more than the largest id.
  size_t vocabulary_size() const;
  /// Whether each id that both have stands for the same.
  bool has_same_tokens(const Tokenizer& other) const;
  /// Where it was read from, and where its chat template would be.
  const fs::path& folder() const { return folder_; }

 private:
  friend class TextStream;
  struct Pipeline;
  fs::path folder_;
  std::unique_ptr<const Pipeline> pipeline_;
};

/// Turns tokens back into text as they arrive. Every piece is valid UTF-8; special tokens give no text.
class TextStream {
 public:
  /// `continues_text` keeps the leading space that some decoders strip from the start of a text.
  /// `tokenizer` must outlive the stream.
  TextStream(const Tokenizer& tokenizer, bool continues_text);

  std::string push(Token token);
  /// What was held back as the start of a character that never came.
  std::string finish();

 private:
  const Tokenizer::Pipeline* pipeline_;
  Detokenizer detokenizer_;
};

}  // namespace bitfold
