#pragma once

#include <cstddef>

namespace bitfold {

/// The processes that share one job, and a file system. This base class is a process on its own.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual size_t size() const { return 1; }
  /// Rank 0 leads: it alone prepares and completes the output.
  virtual size_t rank() const { return 0; }
  /// Returns once every process has called it.
  virtual void barrier() {}

  static Communicator& alone() {
    static Communicator communicator;
    return communicator;
  }
};

}  // namespace bitfold
