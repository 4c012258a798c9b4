#pragma once

#include <string_view>

#include "base/progress.h"

namespace bitfold::cli {

/// Thrown to unwind after Ctrl-C.
struct Interrupted {
  int signal;
};

/// As `printable`, but keeps line feeds and tabs: for what a model writes.
std::string printable_lines(std::string_view text);

/// The terminal: results go to stdout, and everything else to stderr.
class Console final : public Reporter {
 public:
  explicit Console(bool quiet);

  /// Flushes at once, and throws if the result cannot be written.
  static void print(std::string_view result);

  /// A piece of a model's thinking, which is no result.
  void muse(std::string_view text) const;

  void on_progress(const ProgressUpdate& update) override;
  void on_activity_end() noexcept override;
  void inform(std::string_view message) override;
  void warn(std::string_view message) override;

 private:
  bool quiet_;
  bool is_terminal_;
  bool line_is_open_ = false;
  double last_logged_ = 0;
};

}  // namespace bitfold::cli
