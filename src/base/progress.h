#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "base/stopwatch.h"
#include "bitfold/reporter.h"

namespace bitfold {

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
