#pragma once

#include <cstdint>
#include <string_view>

#include "bitfold/export.h"

namespace bitfold {

struct ProgressUpdate {
  std::string_view activity;  ///< "compressing"
  uint64_t done;
  uint64_t total;
  double elapsed_seconds;
  double remaining_seconds;  ///< negative until there is something to estimate from
};

/// How long work talks to whoever started it. This base class says nothing; the library never prints.
class BITFOLD_API Reporter {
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

}  // namespace bitfold
