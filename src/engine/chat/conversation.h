#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/generate.h"
#include "text/chat_template.h"

namespace bitfold {

/// A chat with a model. Each turn renders the whole history, since a template may rewrite earlier turns, but
/// runs only the tokens from where that differs from what the model last saw.
class Conversation {
 public:
  struct Setup {
    GenerationSettings generation;
    std::optional<std::string> system;
    /// For the template.
    std::optional<JsonView> variables;
    SpecialTokensInMessages special_tokens = SpecialTokensInMessages::AsText;
  };

  struct Answer {
    std::string text;
    std::vector<Token> ids;
    Finish finish = Finish::Stopped;
    size_t prompt_tokens = 0;
    /// Those of the prompt that did not have to be run.
    size_t cached_tokens = 0;
    /// The oldest exchanges, which were given up to make room.
    size_t forgotten_exchanges = 0;
  };

  /// Keeps a reference to `decoder` and `tokenizer`.
  Conversation(Decoder& decoder, const Tokenizer& tokenizer, ChatTemplate chat_template, Setup setup);

  /// Hands the answer to `show` in pieces of valid UTF-8. A stopped answer stays in the history as far as it
  /// got. If it has not begun by then, or this throws, the history is as it was.
  Answer reply(std::string_view message, FunctionRef<void(std::string_view)> show,
               FunctionRef<bool()> should_stop);

  /// Forgets all but the system message.
  void clear() { history_.clear(); }

 private:
  struct Exchange {
    std::string message;
    std::string answer;
  };

  /// Leaves out the `skipped` oldest exchanges.
  std::vector<Token> prompt_for(std::string_view message, size_t skipped) const;
  bool leaves_room(size_t prompt_tokens) const;
  size_t exchanges_to_forget(std::string_view message) const;

  Slot slot_;
  const Tokenizer& tokenizer_;
  ChatTemplate template_;
  Setup setup_;
  std::vector<Exchange> history_;
};

}  // namespace bitfold
