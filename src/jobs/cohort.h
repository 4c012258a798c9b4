#pragma once

#include <cstddef>

namespace bitfold {

/// The processes that share one job, and a file system. This base class is a process on its own.
class Cohort {
 public:
  virtual ~Cohort() = default;

  virtual size_t size() const { return 1; }
  /// Rank 0 leads: it alone prepares and completes the output.
  virtual size_t rank() const { return 0; }
  /// Returns once every process has called it.
  virtual void meet() {}

  static Cohort& alone() {
    static Cohort cohort;
    return cohort;
  }
};

}  // namespace bitfold
