#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

#include "base/stopwatch.h"

namespace bitfold {

struct ProgressUpdate {
  std::string_view activity;  ///< "compressing"
  uint64_t done;
  uint64_t total;
  double elapsed_seconds;
  double remaining_seconds;  ///< negative until there is something to estimate from
};

/// How long work talks to whoever started it. This base class says nothing; the library never prints.
class Reporter {
 public:
  virtual ~Reporter() = default;
  /// Comes a few times a second at most, from any one thread. Throwing from here cancels the work.
  virtual void on_progress(const ProgressUpdate& /*update*/) {}
  virtual void on_activity_end() noexcept {}
  /// A line for the person watching.
  virtual void inform(std::string_view /*message*/) {}
  virtual void warn(std::string_view /*message*/) {}

  static Reporter& silent();
};

/// Counts one activity's work, from any thread, and tells a Reporter.
class Progress {
 public:
  /// `already_done` is work from an earlier run, which says nothing about the rate.
  Progress(Reporter& reporter, std::string activity, uint64_t total, uint64_t already_done = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void advance(uint64_t amount = 1);

 private:
  Reporter& reporter_;
  std::string activity_;
  uint64_t total_;
  uint64_t already_done_;
  uint64_t done_;
  Stopwatch stopwatch_;
  double last_report_ = 0;
  std::mutex mutex_;
};

}  // namespace bitfold
