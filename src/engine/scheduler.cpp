#include "engine/scheduler.h"

#include <algorithm>
#include <chrono>

#include "base/os/file_watch.h"

namespace bitfold {

Scheduler::Scheduler(Engine& engine, const SchedulerLimits& limits)
    : engine_(engine), limits_(limits), thread_([this] { work(); }) {}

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
    shed();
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
  running_.remove_if([this](Running& running) {
    if (!running.slot.is_done() && !running.entry->is_stopped()) return false;
    engine_.release(running.slot);
    --running.entry->running;
    return true;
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

size_t Scheduler::bytes_needed() const {
  size_t bytes = 0;
  for (const Running& running : running_) bytes += engine_.bytes_for(running.slot.length());
  return bytes;
}

/// Its cache goes to the prefix cache, and is there on its return unless the memory was needed.
void Scheduler::preempt(std::list<Running>::iterator running) {
  Entry& entry = *running->entry;
  engine_.release(running->slot);
  entry.waiting.splice(entry.waiting.end(), running_, running);
  --entry.running;
  ++preemptions_;
}

/// Paused tasks leave, and as the texts outgrow the budget, so do the latest to have come.
void Scheduler::shed() {
  for (auto next = running_.begin(); next != running_.end();) {
    const auto running = next++;
    if (running->entry->demand == Job::Demand::Paused) preempt(running);
  }
  while (running_.size() > 1 && bytes_needed() > engine_.budget()) preempt(std::prev(running_.end()));
}

/// A slot goes to the job that has the fewest, so a job of many tasks cannot shut the others out.
void Scheduler::fill_slots() {
  while (true) {
    auto next = entries_.end();
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      const bool ready = entry->has_more() && entry->demand == Job::Demand::Wanted;
      if (ready && (next == entries_.end() || entry->running < next->running)) next = entry;
    }
    if (next == entries_.end()) return;
    while (running_.size() == limits_.slots) {
      if (!make_way_for(*next)) return;
    }
    if (next->waiting.empty())
      attempt(next->failure, [&] { next->waiting.push_back({&*next, next->job->start(next->started++)}); });
    if (next->failure) continue;
    const size_t length = next->waiting.front().slot.length();
    while (!running_.empty() && bytes_needed() + engine_.bytes_for(length) > engine_.budget()) {
      if (!make_way_for(*next)) return;
    }
    // A long text has a longer turn, to be worth running it again.
    next->waiting.front().turn_end = length + std::max(limits_.turn_tokens, length / 8);
    running_.splice(running_.end(), next->waiting, next->waiting.begin());
    ++next->running;
    // Among equals, the job that has waited longest since its last turn comes first.
    entries_.splice(entries_.end(), entries_, next);
  }
}

bool Scheduler::make_way_for(const Entry& entry) {
  auto leaver = running_.end();
  for (auto running = running_.begin(); running != running_.end(); ++running) {
    const size_t most = leaver == running_.end() ? entry.running + 2 : leaver->entry->running;
    if (running->entry->running >= most) leaver = running;
  }
  if (leaver == running_.end() && entry.running == 0)
    leaver = std::ranges::find_if(running_,
                                  [](const Running& each) { return each.slot.length() >= each.turn_end; });
  if (leaver == running_.end()) return false;
  const Entry* loser = leaver->entry;
  preempt(leaver);
  entries_.splice(entries_.end(), entries_,
                  std::ranges::find_if(entries_, [&](const Entry& each) { return &each == loser; }));
  return true;
}

bool Scheduler::step() {
  std::vector<Slot*> slots;
  for (Running& running : running_) {
    if (!running.entry->is_stopped()) slots.push_back(&running.slot);
  }
  engine_.step(slots, {.alone = 4 * limits_.prefill_chunk, .beside_decoding = limits_.prefill_chunk});
  for (const Running& running : running_)
    attempt(running.entry->failure, [&] { running.slot.rethrow_failure(); });
  return !slots.empty();
}

}  // namespace bitfold
