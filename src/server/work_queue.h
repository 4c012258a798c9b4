#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace bitfold::server {

/// Runs chores in the background, in the order given. Those still waiting at the end are dropped.
class WorkQueue {
 public:
  using Chore = std::packaged_task<void()>;

  explicit WorkQueue(size_t threads);

  void push(Chore chore);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<Chore> chores_;
  std::vector<std::jthread> threads_;
};

}  // namespace bitfold::server
