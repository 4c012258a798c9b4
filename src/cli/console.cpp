#include "cli/console.h"

#include <cerrno>
#include <cstdio>
#include <utility>

#include <fmt/core.h>

#include "base/os/file.h"
#include "base/os/terminal.h"
#include "base/strings.h"

namespace bitfold::cli {
namespace {

constexpr const char* kClearLine = "\r\x1b[K";
constexpr double kLogInterval = 10;  // seconds between lines where stderr is a file

std::string describe(const ProgressUpdate& update) {
  const double percent =
      update.total == 0 ? 100 : 100 * static_cast<double>(update.done) / static_cast<double>(update.total);
  const std::string remaining =
      update.remaining_seconds < 0 ? "" : ", ETA " + format_duration(update.remaining_seconds);
  return fmt::format("{}: {:.0f}%{}", printable(update.activity), percent, remaining);
}

}  // namespace

std::string printable_lines(std::string_view text) {
  std::string safe;
  for (size_t at = text.find_first_of("\n\t"); at != text.npos; at = text.find_first_of("\n\t")) {
    safe += printable(text.substr(0, at)) + text[at];
    text.remove_prefix(at + 1);
  }
  return safe + printable(text);
}

Console::Console(bool quiet) : quiet_(quiet), is_terminal_(is_terminal(stderr)) {}

void Console::print(std::string_view result) {
  if (std::fwrite(result.data(), 1, result.size(), stdout) != result.size() || std::fflush(stdout) != 0) {
    throw_file_error("standard output", "write", errno);
  }
}

void Console::inform(std::string_view message) {
  if (quiet_) return;
  if (std::exchange(line_is_open_, false)) std::fputs(kClearLine, stderr);
  std::fputs((printable(message) + '\n').c_str(), stderr);
}

void Console::muse(std::string_view text) const {
  if (quiet_ || text.empty()) return;
  const std::string shown = printable_lines(text);
  std::fputs((is_terminal_ ? "\x1b[2m" + shown + "\x1b[0m" : shown).c_str(), stderr);
}

void Console::on_progress(const ProgressUpdate& update) {
  if (quiet_) return;
  if (is_terminal_) {
    std::fputs((kClearLine + describe(update)).c_str(), stderr);
    line_is_open_ = true;
  } else if (update.elapsed_seconds >= last_logged_ + (last_logged_ == 0 ? 1 : kLogInterval)) {
    std::fputs((describe(update) + '\n').c_str(), stderr);
    last_logged_ = update.elapsed_seconds;
  }
}

void Console::on_activity_end() noexcept {
  if (line_is_open_) std::fputs(kClearLine, stderr);
  line_is_open_ = false;
  last_logged_ = 0;
}

void Console::warn(std::string_view message) { inform(fmt::format("bitfold: warning: {}", message)); }

}  // namespace bitfold::cli
