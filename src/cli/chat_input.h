#pragma once

#include <optional>
#include <string>

#include "base/os/signals.h"

namespace bitfold::cli {

/// The user's side of a chat: messages from standard input, and Ctrl-C, which it catches while it lives.
class ChatInput {
 public:
  ChatInput();

  bool is_terminal() const { return is_terminal_; }

  /// A line that is not blank, with the next one too if it ends in a backslash. Nothing at the end of the
  /// input. On a terminal, Ctrl-C discards what was typed; elsewhere it throws Interrupted.
  std::optional<std::string> next_message();

  /// Whether Ctrl-C has been pressed since the last message.
  static bool interrupted() { return InterruptTrap::is_pending(); }

 private:
  enum class Event { Line, Interrupt, End };

  Event read_line(std::string& line);
  void prompt(const char* text) const;

  bool is_terminal_;
  /// A file of messages never waits at a prompt, so it needs another way out.
  InterruptTrap interrupts_;
  std::string unread_;
  bool ended_ = false;
};

}  // namespace bitfold::cli
