#include "cli/chat_input.h"

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include <poll.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "cli/console.h"

namespace bitfold::cli {
namespace {

constexpr size_t kLongestLine = 16'000'000;

std::atomic<bool> interrupt_pending = false;
std::atomic<bool> input_is_terminal = false;
std::atomic<int64_t> last_interrupt_ms = 0;

void remember_interrupt(int signal) {
  interrupt_pending = true;
  // A file of messages never waits at a prompt, so it needs another way out: twice within a second.
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  if (now_ms - last_interrupt_ms.exchange(now_ms) >= 1000 || input_is_terminal) return;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

/// Appends what has arrived, after a short wait at most. False at the end of the input.
bool read_some(std::string& unread) {
  constexpr int kPatienceMs = 200;  // the signal may have come just before the wait, or to another thread
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  if (poll(&input, 1, kPatienceMs) <= 0) return true;
  std::array<char, 1 << 16> chunk;
  const ssize_t count = read(STDIN_FILENO, chunk.data(), chunk.size());
  if (count < 0 && errno != EINTR && errno != EAGAIN) throw_file_error("standard input", "read", errno);
  if (count > 0) unread.append(chunk.data(), count);
  return count != 0;
}

}  // namespace

ChatInput::ChatInput() : is_terminal_(isatty(STDIN_FILENO) != 0) {
  input_is_terminal = is_terminal_;
  previous_handler_ = std::signal(SIGINT, remember_interrupt);
}

ChatInput::~ChatInput() { std::signal(SIGINT, previous_handler_); }

bool ChatInput::interrupted() { return interrupt_pending; }

std::optional<std::string> ChatInput::next_message() {
  interrupt_pending = false;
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
    if (interrupt_pending.exchange(false)) {
      unread_.clear();
      return Event::Interrupt;
    }
    if (unread_.size() > kLongestLine) {
      throw Error("standard input", "a line has more than " + format_bytes(kLongestLine),
                  "give one message a line");
    }
    ended_ = !read_some(unread_);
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
