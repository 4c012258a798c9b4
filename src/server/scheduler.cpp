#include "server/scheduler.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/arithmetic.h"
#include "base/os/file_watch.h"

namespace bitfold::server {

Scheduler::Scheduler(Decoder& decoder, size_t vocabulary_size, const SchedulerLimits& limits)
    : decoder_(decoder),
      vocabulary_size_(vocabulary_size),
      limits_(limits),
      last_states_(limits.slots, decoder.spec().hidden),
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
    busy_slots_ = slots_.size();
    const auto failure = failure_of([&] {
      const std::vector<Turn> turns = plan_step();
      stalled = turns.empty();
      if (!stalled) run_step(turns);
    });
    if (!failure) continue;
    for (const Slot& slot : slots_) slot.entry->failure = failure;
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
  slots_.remove_if([](const Slot& slot) {
    const bool leaves = slot.done || slot.entry->is_stopped();
    if (leaves) --slot.entry->running;
    return leaves;
  });
  busy_slots_ = slots_.size();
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
    if (next == nullptr || (slots_.size() == limits_.slots && !evict_one())) return;
    attempt(next->failure, [&] {
      if (next->evicted.empty()) {
        std::unique_ptr<Task> task = next->job->start(next->started++);
        std::vector<Token> prompt(task->prompt().begin(), task->prompt().end());
        slots_.push_back({next, std::move(task), decoder_.new_sequence(), std::move(prompt)});
      } else {
        slots_.splice(slots_.end(), next->evicted, next->evicted.begin());
      }
      ++next->running;
    });
    // Among equals, the job that has waited longest since its last turn comes first.
    const auto place = std::ranges::find_if(entries_, [&](const Entry& entry) { return &entry == next; });
    entries_.splice(entries_.end(), entries_, place);
  }
}

bool Scheduler::evict_one() {
  const auto slot =
      std::ranges::find(slots_, Job::Demand::Paused, [](const Slot& held) { return held.entry->demand; });
  if (slot == slots_.end()) return false;
  Entry& entry = *slot->entry;
  attempt(entry.failure, [&] { slot->sequence = decoder_.new_sequence(); });
  entry.evicted.splice(entry.evicted.end(), slots_, slot);
  --entry.running;
  return true;
}

std::vector<Scheduler::Turn> Scheduler::plan_step() {
  std::vector<Turn> turns;
  std::vector<Slot*> readers;
  for (Slot& slot : slots_) {
    if (slot.entry->is_stopped() || slot.entry->demand == Job::Demand::Paused) continue;
    if (slot.is_decoding()) {
      turns.push_back({&slot, slot.unread()});
    } else {
      readers.push_back(&slot);
    }
  }
  // The prompts share a chunk evenly. What a short one leaves goes to the longer ones.
  size_t budget = std::max((turns.empty() ? 4 : 1) * limits_.prefill_chunk, readers.size());
  std::ranges::sort(readers, {}, [](const Slot* slot) { return slot->unread().size(); });
  for (size_t i = 0; i < readers.size(); ++i) {
    const size_t length = std::min(readers[i]->unread().size(), ceil_div(budget, readers.size() - i));
    turns.push_back({readers[i], readers[i]->unread().first(length)});
    budget -= length;
  }
  return turns;
}

void Scheduler::run_step(std::span<const Turn> turns) {
  std::vector<Decoder::Step> steps;
  steps.reserve(turns.size());
  for (const auto& [slot, tokens] : turns) steps.push_back({slot->sequence, tokens});
  ConstFloats hidden;
  if (auto failure = failure_of([&] { hidden = decoder_.forward(steps); })) {
    // A pass that fails advances no sequence, so each can be tried alone to find the one at fault.
    if (turns.size() == 1) {
      turns[0].slot->entry->failure = std::move(failure);
    } else {
      for (const Turn& turn : turns) run_step({&turn, 1});
    }
    return;
  }

  std::vector<Slot*> choosers;
  size_t row = 0;
  for (const Turn& turn : turns) {
    Slot& slot = *turn.slot;
    const ConstFloats states = hidden.slice_rows(row, turn.tokens.size());
    row += states.rows;
    deliver(slot, states);
    if (!slot.unread().empty()) continue;
    slot.done = !slot.task->generates();
    if (slot.done) continue;
    std::ranges::copy(states.row(states.rows - 1), last_states_.row(choosers.size()).begin());
    choosers.push_back(&slot);
  }
  if (!choosers.empty()) choose_tokens(choosers);
}

/// Hands the task those of the latest states that belong to its prompt, and that it has not had before.
void Scheduler::deliver(Slot& slot, ConstFloats states) {
  const size_t end = std::min(slot.sequence.length(), slot.task->prompt().size());
  if (end <= slot.delivered) return;
  const size_t first = std::exchange(slot.delivered, end);
  const size_t row = first - (slot.sequence.length() - states.rows);
  attempt(slot.entry->failure, [&] { slot.task->read(first, states.slice_rows(row, end - first)); });
}

/// The head is read once for all of them.
void Scheduler::choose_tokens(std::span<Slot* const> choosers) {
  size_t best = 1;
  for (const Slot* slot : choosers) {
    const size_t contenders = slot->task->contenders();
    best = best == 0 || contenders == 0 ? 0 : std::max(best, contenders);
  }
  logits_.reshape(choosers.size(), vocabulary_size_);
  decoder_.best_logits(last_states_.view().slice_rows(0, choosers.size()), best, logits_.view());
  for (size_t i = 0; i < choosers.size(); ++i) {
    Slot& slot = *choosers[i];
    attempt(slot.entry->failure, [&] {
      const std::optional<Token> token = slot.task->choose(logits_.row(i));
      if (token) slot.text.push_back(*token);
      slot.done = !token;
    });
  }
}

}  // namespace bitfold::server
