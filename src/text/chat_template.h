#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_view.h"
#include "text/tokenizer.h"

namespace bitfold {

/// Turns a conversation into a prompt, as transformers' `apply_chat_template` does. Safe to share between
/// threads.
class ChatTemplate {
 public:
  static bool is_in(const fs::path& folder);

  /// Reads chat_template.jinja, or else tokenizer_config.json's template. Throws if there is none.
  explicit ChatTemplate(const fs::path& folder);
  /// One with no special tokens. `origin` names it in errors.
  ChatTemplate(std::string_view source, std::string origin);

  /// `messages` is an array of {role, content, ...}. Content that is a list of text parts is joined into
  /// lines. `variables` is an object of more variables, such as `tools`. The prompt ends where the
  /// assistant's answer starts, unless they set `add_generation_prompt` to false.
  std::string render(const JsonView& messages, const std::optional<JsonView>& variables = {}) const;

  /// The template writes every special token, BOS included, so the tokenizer adds none.
  std::vector<Token> encode(const Tokenizer& tokenizer, const JsonView& messages,
                            const std::optional<JsonView>& variables = {}) const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace bitfold
