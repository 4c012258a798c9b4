#include "base/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <thread>
#include <utility>
#include <vector>

#include "base/arithmetic.h"

namespace bitfold {
namespace {

// Longer than any serial stretch of a decode step, so that workers sleep only when the program is idle.
constexpr auto kSpinTime = std::chrono::milliseconds(2);

thread_local bool inside_task = false;

/// Waits briefly, and now and then gives up the core, in case the thread being waited for needs it.
void relax(unsigned& spins) {
  if (++spins % 128 == 0) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

// Each thread starts on its own contiguous share of the indices, which keeps its memory reads sequential, and
// then helps with the others'. A loop waits only for workers that joined it, never for a descheduled one.
class ThreadPool::Team {
 public:
  explicit Team(size_t threads) : shares_(threads) {
    try {
      for (size_t self = 1; self < threads; ++self) workers_.emplace_back([this, self] { serve(self); });
    } catch (...) {
      dismiss();
      throw;
    }
  }
  ~Team() { dismiss(); }

  size_t size() const { return shares_.size(); }

  void run(size_t count, const FunctionRef<void(size_t)>& task) {
    for (size_t i = 0; i < size(); ++i) {
      shares_[i].next.store(count * i / size(), std::memory_order_relaxed);
      shares_[i].end = count * (i + 1) / size();
    }
    task_ = &task;
    open_ = true;
    announce();
    work(0);
    open_ = false;
    for (unsigned spins = 0; joined_ != 0;) relax(spins);
    if (failed_) {
      failed_ = false;
      std::rethrow_exception(std::exchange(failure_, nullptr));
    }
  }

 private:
  struct alignas(64) Share {
    std::atomic<size_t> next;
    size_t end = 0;
  };

  void announce() {
    ++generation_;
    generation_.notify_all();
  }

  void dismiss() {
    stopping_ = true;
    announce();
    for (std::thread& worker : workers_) worker.join();
  }

  void serve(size_t self) {
    for (unsigned seen = 0; !stopping_;) {
      seen = await_generation_after(seen);
      ++joined_;
      if (open_) work(self);
      --joined_;
    }
  }

  unsigned await_generation_after(unsigned seen) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    for (unsigned spins = 0; generation_ == seen;) {
      relax(spins);
      if (spins % 256 == 0 && std::chrono::steady_clock::now() > deadline) generation_.wait(seen);
    }
    return generation_;
  }

  void work(size_t self) {
    inside_task = true;
    try {
      for (size_t offset = 0; offset < size(); ++offset) {
        Share& share = shares_[(self + offset) % size()];
        for (size_t index = share.next++; index < share.end && !failed_; index = share.next++) {
          (*task_)(index);
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
    inside_task = false;
  }

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  const FunctionRef<void(size_t)>* task_ = nullptr;
  std::exception_ptr failure_;
  std::atomic<unsigned> generation_ = 0;
  std::atomic<unsigned> joined_ = 0;
  std::atomic<bool> open_ = false;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> stopping_ = false;
};

ThreadPool::ThreadPool(size_t threads)
    : team_(std::make_unique<Team>(threads > 0 ? threads : available_cores())) {}

ThreadPool::~ThreadPool() = default;

size_t ThreadPool::size() const { return team_->size(); }

void ThreadPool::for_each(size_t count, FunctionRef<void(size_t)> task) {
  if (count > 1 && size() > 1 && !inside_task) return team_->run(count, task);
  for (size_t index = 0; index < count; ++index) task(index);
}

void ThreadPool::for_each_run(size_t count, size_t run_length, FunctionRef<void(size_t, size_t)> task) {
  for_each(ceil_div(count, run_length), [&](size_t run) {
    const size_t first = run * run_length;
    task(first, std::min(run_length, count - first));
  });
}

}  // namespace bitfold
