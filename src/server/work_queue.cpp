#include "server/work_queue.h"

namespace bitfold::server {

WorkQueue::WorkQueue(size_t threads) : threads_(threads) {
  for (std::jthread& thread : threads_)
    thread = std::jthread([this](const std::stop_token& stop) { work(stop); });
}

void WorkQueue::push(Chore chore) {
  const std::scoped_lock lock(mutex_);
  chores_.push_back(std::move(chore));
  wake_.notify_one();
}

void WorkQueue::work(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, stop, [&] { return !chores_.empty(); });
    if (stop.stop_requested()) return;
    Chore chore = std::move(chores_.front());
    chores_.pop_front();
    lock.unlock();
    chore();
  }
}

}  // namespace bitfold::server
