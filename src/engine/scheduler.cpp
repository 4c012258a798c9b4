#include "engine/scheduler.h"

#include <algorithm>
#include <chrono>

#include "base/os/file_watch.h"

namespace bitfold {

Scheduler::Scheduler(Decoder& decoder, size_t vocabulary_size, const SchedulerLimits& limits)
    : decoder_(decoder),
      limits_(limits),
      engine_(decoder, vocabulary_size,
              {.alone = 4 * limits.prefill_chunk, .beside_decoding = limits.prefill_chunk}),
      thread_([this] { work(); }) {}

Scheduler::~Scheduler() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

Scheduler::Ticket Scheduler::admit() {
  for (size_t admitted = admitted_; admitted < limits_.slots + limits_.queue;) {
    if (admitted_.compare_exchange_weak(admitted, admitted + 1)) return Ticket(this);
  }
  return nullptr;
}

void Scheduler::submit(Ticket ticket, std::unique_ptr<Job> job) {
  {
    const std::scoped_lock lock(mutex_);
    arrivals_.push_back({std::move(ticket), std::move(job)});
  }
  wake_.notify_one();
}

std::exception_ptr Scheduler::breakdown() const {
  const std::scoped_lock lock(mutex_);
  return breakdown_;
}

std::optional<std::string> Scheduler::failure_of(FunctionRef<void()> work) {
  try {
    work();
    return std::nullopt;
  } catch (const FileChanged& error) {
    const std::scoped_lock lock(mutex_);
    breakdown_ = std::make_exception_ptr(error);
    return error.what();
  } catch (const std::bad_alloc&) {
    return "out of memory";
  } catch (const std::exception& error) {
    return error.what();
  }
}

void Scheduler::attempt(std::optional<std::string>& failure, FunctionRef<void()> work) {
  if (!failure) failure = failure_of(work);
}

void Scheduler::work() {
  for (bool stalled = false; take_arrivals(stalled);) {
    retire();
    fill_slots();
    busy_slots_ = running_.size();
    const auto failure = failure_of([&] { stalled = !step(); });
    if (!failure) continue;
    for (const Running& running : running_) running.entry->failure = failure;
  }
}

/// Sleeps while there is nothing to do. False when it is time to stop.
bool Scheduler::take_arrivals(bool stalled) {
  constexpr auto kPauseCheck = std::chrono::milliseconds(10);
  std::unique_lock lock(mutex_);
  const auto has_news = [&] { return stopping_ || !arrivals_.empty(); };
  if (entries_.empty()) {
    wake_.wait(lock, has_news);
  } else if (stalled) {
    wake_.wait_for(lock, kPauseCheck, has_news);
  }
  entries_.splice(entries_.end(), arrivals_);
  return !stopping_;
}

void Scheduler::retire() {
  for (Entry& entry : entries_) entry.demand = entry.job->demand();
  running_.remove_if([](const Running& running) {
    const bool leaves = running.slot.is_done() || running.entry->is_stopped();
    if (leaves) --running.entry->running;
    return leaves;
  });
  busy_slots_ = running_.size();
  entries_.remove_if([this](Entry& entry) {
    if (entry.running > 0 || entry.has_more()) return false;
    entry.ticket.reset();  // first, so that a client which answers with its next request finds room
    if (entry.demand == Job::Demand::Cancelled) return true;
    attempt(entry.failure, [&] { entry.job->finish(); });
    if (entry.failure) failure_of([&] { entry.job->fail(*entry.failure); });
    return true;
  });
}

/// A free slot goes to the job that has the fewest, so a job of many tasks cannot shut the others out.
void Scheduler::fill_slots() {
  while (true) {
    Entry* next = nullptr;
    for (Entry& entry : entries_) {
      const bool ready = entry.has_more() && entry.demand == Job::Demand::Wanted;
      if (ready && (next == nullptr || entry.running < next->running)) next = &entry;
    }
    if (next == nullptr || (running_.size() == limits_.slots && !evict_one())) return;
    attempt(next->failure, [&] {
      if (next->evicted.empty()) {
        std::unique_ptr<Task> task = next->job->start(next->started++);
        Slot slot(decoder_);
        slot.start(*task);
        running_.push_back({next, std::move(task), std::move(slot)});
      } else {
        running_.splice(running_.end(), next->evicted, next->evicted.begin());
      }
      ++next->running;
    });
    // Among equals, the job that has waited longest since its last turn comes first.
    const auto place = std::ranges::find_if(entries_, [&](const Entry& entry) { return &entry == next; });
    entries_.splice(entries_.end(), entries_, place);
  }
}

bool Scheduler::evict_one() {
  const auto paused = std::ranges::find(running_, Job::Demand::Paused,
                                        [](const Running& held) { return held.entry->demand; });
  if (paused == running_.end()) return false;
  Entry& entry = *paused->entry;
  attempt(entry.failure, [&] { paused->slot.drop_cache(); });
  entry.evicted.splice(entry.evicted.end(), running_, paused);
  --entry.running;
  return true;
}

bool Scheduler::step() {
  std::vector<Slot*> slots;
  for (Running& running : running_) {
    if (!running.entry->is_stopped() && running.entry->demand != Job::Demand::Paused)
      slots.push_back(&running.slot);
  }
  engine_.step(slots);
  for (const Running& running : running_)
    attempt(running.entry->failure, [&] { running.slot.rethrow_failure(); });
  return !slots.empty();
}

}  // namespace bitfold
