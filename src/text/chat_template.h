#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json_view.h"
#include "text/tokenizer.h"

namespace bitfold {

/// What becomes of a special token that a message spells. As a token, it can end the turn and forge another.
enum class SpecialTokensInMessages { AsText, AsTokens };

/// A list of {role, content, ...}, where content that is a list of text parts is joined into lines. Throws
/// for anything else.
Json checked_messages(const JsonView& messages);

/// Turns a conversation into a prompt, as transformers' `apply_chat_template` does. Safe to share between
/// threads. Only the constructor's errors name a folder, so the others can be shown to a server's client.
class ChatTemplate {
 public:
  static bool is_in(const fs::path& folder);
  /// The text of the usual template, and of that for tools. Either may be missing.
  static std::pair<std::optional<std::string>, std::optional<std::string>> texts_in(const fs::path& folder);

  /// Reads chat_template.jinja, or else tokenizer_config.json's template. Throws if there is none.
  explicit ChatTemplate(const fs::path& folder);
  /// One with no special tokens. `origin` names it in errors.
  ChatTemplate(std::string_view source, std::string origin);

  /// Whether its source has this text anywhere.
  bool mentions(std::string_view text) const;

  /// `variables` is an object of more variables, such as `tools`. The prompt ends where the assistant's
  /// answer starts, unless they set `add_generation_prompt` to false. With `continue_final_message`, it ends
  /// with the last message's content.
  std::string render(const JsonView& messages, const std::optional<JsonView>& variables = {}) const;

  /// The template writes every special token, BOS included, so the tokenizer adds none. `spelled` applies to
  /// every string in `messages` and `variables`; with `AsTokens`, the ids are always those of transformers.
  std::vector<Token> encode(const Tokenizer& tokenizer, const JsonView& messages,
                            const std::optional<JsonView>& variables = {},
                            SpecialTokensInMessages spelled = SpecialTokensInMessages::AsText) const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace bitfold
