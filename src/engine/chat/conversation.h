#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/chat/assistant.h"
#include "engine/generate.h"

namespace bitfold {

/// A chat with a model. Each turn renders the whole history, since a template may rewrite earlier turns, and
/// the engine's prefix cache spares what is the same.
class Conversation {
 public:
  struct Setup {
    GenerationSettings generation;
    std::optional<std::string> system{};
    /// A call that they require is required only of the answer to the user.
    ReplyRules rules{};
  };

  struct Answer {
    Reply reply;
    std::vector<Token> ids;
    Finish finish = Finish::Stopped;
    size_t prompt_tokens = 0;
    /// Those of the prompt that did not have to be run.
    size_t cached_tokens = 0;
    /// The oldest exchanges, which were given up to make room.
    size_t forgotten_exchanges = 0;
  };

  /// Keeps a reference to `engine` and `assistant`.
  Conversation(Engine& engine, const Assistant& assistant, Setup setup);

  /// The calls in the last answer.
  const std::vector<ToolCall>& open_calls() const { return open_calls_; }

  /// `texts` is the user's message, or else a result for each open call. Hands the answer to `show` in
  /// pieces. A stopped answer stays in the history as far as it got. If it has not begun by then, or this
  /// throws, the history is as it was.
  Answer reply(const std::vector<std::string>& texts, FunctionRef<void(const Reply&)> show,
               FunctionRef<bool()> should_stop);

  /// Forgets all but the system message.
  void clear();

 private:
  /// As JSON: a message of the user's, and all that follows it up to the next.
  using Exchange = std::vector<std::string>;

  Exchange latest_exchange(const std::vector<std::string>& texts) const;
  /// Leaves out the `skipped` oldest exchanges.
  ChatPrompt prompt_for(const Exchange& latest, size_t skipped) const;
  bool leaves_room(size_t prompt_tokens) const;
  size_t exchanges_to_forget(const Exchange& latest) const;

  Engine& engine_;
  const Assistant& assistant_;
  Setup setup_;
  std::vector<Exchange> history_;
  /// What awaits the results of `open_calls_`.
  Exchange unfinished_;
  std::vector<ToolCall> open_calls_;
};

}  // namespace bitfold
