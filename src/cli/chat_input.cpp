#include "cli/chat_input.h"

#include <csignal>
#include <cstdio>

#include "base/os/terminal.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "cli/console.h"

namespace bitfold::cli {
namespace {

constexpr size_t kLongestLine = 16'000'000;

}  // namespace

ChatInput::ChatInput()
    : is_terminal_(bitfold::is_terminal(stdin)), interrupts_(/*second_one_kills=*/!is_terminal_) {}

std::optional<std::string> ChatInput::next_message() {
  InterruptTrap::take();
  std::string message;
  for (std::string line;;) {
    prompt(message.empty() ? "> " : ". ");
    const Event event = read_line(line);
    if (event == Event::End) {
      prompt("\n");
      return trim(message).empty() ? std::nullopt : std::optional(message);
    }
    if (event == Event::Interrupt) {
      if (!is_terminal_) throw Interrupted{SIGINT};
      prompt("\n(Ctrl-D or /exit leaves)\n");
      message.clear();
    } else if (line.ends_with('\\')) {
      line.back() = '\n';
      message += line;
    } else if (message += line; trim(message).empty()) {
      message.clear();
    } else {
      return message;
    }
  }
}

ChatInput::Event ChatInput::read_line(std::string& line) {
  while (!contains(unread_, "\n") && !ended_) {
    if (InterruptTrap::take()) {
      unread_.clear();
      return Event::Interrupt;
    }
    if (unread_.size() > kLongestLine) {
      throw Error("standard input", "a line has more than " + format_bytes(kLongestLine),
                  "give one message a line");
    }
    ended_ = !read_some_input(unread_);
  }
  if (unread_.empty()) return Event::End;
  line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  if (line.ends_with('\r')) line.pop_back();
  if (constexpr std::string_view kByteOrderMark = "\uFEFF"; line.starts_with(kByteOrderMark)) {
    line.erase(0, kByteOrderMark.size());
  }
  return Event::Line;
}

void ChatInput::prompt(const char* text) const {
  if (is_terminal_) std::fputs(text, stderr);
}

}  // namespace bitfold::cli
