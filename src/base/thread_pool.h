#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/function_ref.h"
#include "base/os/process.h"

namespace bitfold {

/// Fork and join, for loops as short as a microsecond. Workers spin briefly between loops, then sleep.
///
/// One thread at a time may start loops. A loop started from inside a task runs on that task's thread.
class ThreadPool {
 public:
  /// `threads` counts the caller, which works too. 0 means `available_cores()`.
  explicit ThreadPool(size_t threads = 0);
  ~ThreadPool();

  size_t size() const;
  /// None, unless its threads need the cores of several.
  std::span<const size_t> memory_nodes() const { return memory_nodes_; }

  /// Calls `task` once for each index below `count`. After an exception, the tasks not yet started are
  /// dropped and the first exception is rethrown.
  void for_each(size_t count, FunctionRef<void(size_t index)> task);

  /// Cuts [0, count) into runs of `run_length`. The cuts do not depend on the number of threads.
  void for_each_run(size_t count, size_t run_length, FunctionRef<void(size_t first, size_t length)> task);

 private:
  class Team;
  std::unique_ptr<Team> team_;
  std::vector<size_t> memory_nodes_;
};

}  // namespace bitfold
