#pragma once

#include <mutex>

#include "engine/chat/reply.h"
#include "engine/chat/tool_history.h"
#include "engine/grammar.h"

namespace bitfold {

/// What a reply may and must be.
struct ReplyRules {
  /// OpenAI's list of functions, which the model is shown.
  std::optional<JsonView> tools{};
  /// The reply is calls, and they follow their schemas.
  bool requires_call = false;
  /// Of this tool alone, once.
  std::optional<std::string> required_tool{};
  bool allows_parallel_calls = true;
  /// That of the content.
  std::optional<JsonView> schema{};
  /// For the template.
  std::optional<JsonView> variables{};
  SpecialTokensInMessages special_tokens = SpecialTokensInMessages::AsText;
};

struct ChatPrompt {
  std::vector<Token> tokens;
  /// Null if the reply is free.
  std::shared_ptr<const Grammar> grammar;
  ReplyParser::Setup parsing;
};

/// A model as a party to a conversation: its template, with the dialect that goes with that. Safe to share
/// between threads.
class Assistant {
 public:
  /// `tokenizer` outlives this.
  Assistant(ChatTemplate chat_template, const Tokenizer& tokenizer);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  /// `messages` are as in OpenAI's API.
  ChatPrompt prompt(const JsonView& messages, const ReplyRules& rules) const;

 private:
  const ToolSupport& tool_support() const;
  Json reply_format(const ReplyRules& rules, const ReplyParser::Setup& parsing, bool may_think) const;

  ChatTemplate template_;
  const Tokenizer& tokenizer_;
  const Dialect& dialect_;
  GrammarCompiler grammars_;
  mutable std::once_flag probing_;
  mutable ToolSupport tool_support_;
};

}  // namespace bitfold
