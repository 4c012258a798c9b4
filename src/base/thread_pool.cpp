#include "base/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <numeric>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/os/numa.h"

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

// Each thread starts on its own contiguous share of the indices, which keeps its memory reads sequential. One
// that runs out takes the far half of another's, so fast cores do more than slow ones and still read in
// order. A loop waits only for workers that joined it, never for one that is off its core.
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
    const auto boundary = [&](size_t i) { return static_cast<uint32_t>(count * i / size()); };
    for (size_t i = 0; i < size(); ++i)
      shares_[i].range.store({boundary(i), boundary(i + 1)}, std::memory_order_relaxed);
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
  struct alignas(8) Range {
    uint32_t first;
    uint32_t end;
  };

  struct alignas(64) Share {
    std::optional<size_t> take_first() {
      for (Range left = range; left.first < left.end;) {
        if (range.compare_exchange_weak(left, {left.first + 1, left.end})) return left.first;
      }
      return std::nullopt;
    }

    std::optional<Range> take_far_half() {
      for (Range left = range; left.first < left.end;) {
        const uint32_t middle = std::midpoint(left.first, left.end);
        if (range.compare_exchange_weak(left, {left.first, middle})) return Range{middle, left.end};
      }
      return std::nullopt;
    }

    std::atomic<Range> range;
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
      for (size_t distance = 0; distance < size() && !failed_;) {
        if (const std::optional<size_t> index = shares_[self].take_first()) {
          (*task_)(*index);
        } else if (const std::optional<Range> taken = shares_[(self + distance) % size()].take_far_half()) {
          shares_[self].range = *taken;
        } else {
          ++distance;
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
    : team_(std::make_unique<Team>(threads > 0 ? threads : available_cores())),
      memory_nodes_(nodes_spanned("/", allowed_cores(), size())) {}

ThreadPool::~ThreadPool() = default;

size_t ThreadPool::size() const { return team_->size(); }

void ThreadPool::for_each(size_t count, FunctionRef<void(size_t)> task) {
  if (count > 1 && count <= UINT32_MAX && size() > 1 && !inside_task) return team_->run(count, task);
  for (size_t index = 0; index < count; ++index) task(index);
}

void ThreadPool::for_each_run(size_t count, size_t run_length, FunctionRef<void(size_t, size_t)> task) {
  for_each(ceil_div(count, run_length), [&](size_t run) {
    const size_t first = run * run_length;
    task(first, std::min(run_length, count - first));
  });
}

}  // namespace bitfold
