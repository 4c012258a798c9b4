#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "engine/engine.h"

namespace bitfold {

/// One request: tasks that are admitted and fail together. All calls come on the scheduler's thread.
class Job {
 public:
  enum class Demand { Wanted, Paused, Cancelled };

  virtual ~Job() = default;

  virtual size_t task_count() const = 0;
  virtual std::unique_ptr<Task> start(size_t index) = 0;
  /// Asked before every step.
  virtual Demand demand() const = 0;

  /// One of these comes last, unless the job was cancelled. Its place is already free by then.
  virtual void finish() = 0;
  virtual void fail(std::string_view message) = 0;
};

struct SchedulerLimits {
  size_t slots = 8;   ///< sequences in a batch
  size_t queue = 64;  ///< jobs that are admitted beyond that number
  /// The prompt tokens in a step that streams are waiting on. Other steps take four times as many.
  size_t prefill_chunk = 64;
  /// After so many new tokens, a sequence makes way for a job that has none running.
  size_t turn_tokens = 256;
};

/// Continuous batching: a thread that steps an Engine for many clients. Tasks join and leave between steps.
class Scheduler {
  struct Release {
    void operator()(Scheduler* scheduler) const { --scheduler->admitted_; }
  };

 public:
  /// A place for one job, which can be held while the job is prepared.
  using Ticket = std::unique_ptr<Scheduler, Release>;

  /// Nothing else may step `engine` meanwhile.
  Scheduler(Engine& engine, const SchedulerLimits& limits);
  /// Drops the jobs that are left.
  ~Scheduler();

  /// Null if every place is taken.
  Ticket admit();
  void submit(Ticket ticket, std::unique_ptr<Job> job);

  size_t admitted() const { return admitted_; }
  size_t busy_slots() const { return busy_slots_; }
  /// How often a sequence has had to give up its slot.
  size_t preemptions() const { return preemptions_; }
  /// Null, unless the model's files have changed. Every job fails from then on.
  std::exception_ptr breakdown() const;

 private:
  struct Entry;

  struct Running {
    Entry* entry;
    std::unique_ptr<Task> task;
    Slot slot{*task};
    /// The length of text at which its turn is over.
    size_t turn_end = 0;
  };

  struct Entry {
    Ticket ticket;
    std::unique_ptr<Job> job;
    Job::Demand demand = Job::Demand::Wanted;
    size_t started = 0;
    size_t running = 0;
    std::optional<std::string> failure{};
    /// Its tasks that have been made, and have no slot.
    std::list<Running> waiting{};

    bool is_stopped() const { return failure || demand == Job::Demand::Cancelled; }
    bool has_more() const { return !is_stopped() && (started < job->task_count() || !waiting.empty()); }
  };

  void work();
  bool take_arrivals(bool stalled);
  void retire();
  void fill_slots();
  /// Of the engine's budget, what the running tasks need.
  size_t bytes_needed() const;
  void shed();
  /// Takes a slot from a task that has had more than its share, if there is one.
  bool make_way_for(const Entry& entry);
  void preempt(std::list<Running>::iterator running);
  /// False if there was nothing to do.
  bool step();
  /// Returns why `work` threw, if it did.
  std::optional<std::string> failure_of(FunctionRef<void()> work);
  void attempt(std::optional<std::string>& failure, FunctionRef<void()> work);

  Engine& engine_;
  SchedulerLimits limits_;
  std::atomic<size_t> admitted_ = 0;
  std::atomic<size_t> busy_slots_ = 0;
  std::atomic<size_t> preemptions_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::list<Entry> arrivals_;
  bool stopping_ = false;
  std::exception_ptr breakdown_;

  // These belong to the scheduler's thread.
  std::list<Entry> entries_;
  /// In the order in which they got their slots.
  std::list<Running> running_;

  std::thread thread_;
};

}  // namespace bitfold
