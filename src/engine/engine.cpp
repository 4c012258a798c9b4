#include "engine/engine.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"

namespace bitfold {

size_t Slot::reusable(std::span<const Token> prompt) const {
  if (prompt.empty()) return 0;
  const std::span<const Token> cached = std::span(text_).first(cached_tokens());
  return sequence_.reach(std::ranges::mismatch(cached, prompt.first(prompt.size() - 1)).in1 - cached.begin());
}

void Slot::start(Task& task) {
  const std::span<const Token> prompt = task.prompt();
  sequence_.rewind(task.reads_prompt() ? 0 : reusable(prompt));
  sequence_.expect(prompt.size());
  // A chat's next prompt repeats this one, but for the tokens that open the answer, which templates rewrite.
  constexpr size_t kOpeningTokens = 16;
  const bool saves = use_ == Use::Again && sequence_.forgets();
  save_at_ = saves ? std::max(prompt.size(), kOpeningTokens) - kOpeningTokens : 0;
  text_.assign(prompt.begin(), prompt.end());
  task_ = &task;
  delivered_ = task.reads_prompt() ? 0 : prompt.size();
  done_ = false;
  failure_ = nullptr;
}

void Slot::drop_cache() {
  sequence_ = decoder_->new_sequence();
  sequence_.expect(text_.size());
}

std::span<const Token> Slot::next_tokens() const {
  return cached_tokens() < save_at_ ? unread().first(save_at_ - cached_tokens()) : unread();
}

void Slot::rethrow_failure() const {
  if (failure_) std::rethrow_exception(failure_);
}

void Slot::fail(std::exception_ptr failure) {
  failure_ = std::move(failure);
  done_ = true;
}

void Slot::attempt(FunctionRef<void()> work) {
  try {
    work();
  } catch (...) {
    fail(std::current_exception());
  }
}

void Slot::extend(Token token) {
  done_ = !task_->accept(token);
  if (!done_) text_.push_back(token);
}

/// Hands the task those of the latest states that belong to its prompt, and that it has not had before.
void Slot::deliver(ConstFloats states) {
  const size_t end = std::min(cached_tokens(), task_->prompt().size());
  if (end <= delivered_) return;
  const size_t first = std::exchange(delivered_, end);
  attempt(
      [&] { task_->read(first, states.slice_rows(first - (cached_tokens() - states.rows), end - first)); });
}

void Engine::step(std::span<Slot* const> slots) {
  const std::vector<Turn> turns = plan(slots);
  if (!turns.empty()) run(turns);
}

std::vector<Engine::Turn> Engine::plan(std::span<Slot* const> slots) const {
  std::vector<Turn> turns;
  std::vector<Slot*> readers;  // the shortest first
  for (Slot* slot : slots) {
    if (slot->is_done()) continue;
    if (slot->is_decoding()) {
      turns.push_back({slot, slot->unread()});
    } else {
      const auto length = [](const Slot* reader) { return reader->unread().size(); };
      readers.insert(std::ranges::upper_bound(readers, length(slot), {}, length), slot);
    }
  }
  // The prompts share a chunk evenly. What a short one leaves goes to the longer ones.
  size_t budget = std::max(turns.empty() ? chunk_.alone : chunk_.beside_decoding, readers.size());
  for (size_t i = 0; i < readers.size(); ++i) {
    std::span<const Token> tokens = readers[i]->next_tokens();
    if (decoder_.spec().is_causal())
      tokens = tokens.first(std::min(tokens.size(), ceil_div(budget, readers.size() - i)));
    turns.push_back({readers[i], tokens});
    budget -= std::min(budget, tokens.size());
  }
  return turns;
}

void Engine::run(std::span<const Turn> turns) {
  std::vector<Decoder::Step> steps;
  steps.reserve(turns.size());
  for (const auto& [slot, tokens] : turns) steps.push_back({slot->sequence_, tokens});
  // The model can skip the outputs of a batch's first tokens, if nothing reads them.
  const Turn& first = turns.front();
  size_t skipped = 0;
  if (!first.slot->task_->reads_prompt())
    skipped = std::min(first.tokens.size(), first.slot->unread().size() - 1);

  ConstFloats hidden;
  try {
    hidden = decoder_.forward(steps, skipped);
  } catch (...) {
    // A pass that fails advances no sequence, so each can be tried alone to find the one at fault.
    if (turns.size() == 1) return first.slot->fail(std::current_exception());
    for (const Turn& turn : turns) step({&turn.slot, 1});
    return;
  }

  std::vector<Chooser> choosers;
  std::vector<Chooser> drawers;
  std::vector<Draw> draws;
  for (const auto& [slot, tokens] : turns) {
    const ConstFloats states = hidden.slice_rows(0, tokens.size() - std::exchange(skipped, 0));
    hidden = hidden.slice_rows(states.rows, hidden.rows - states.rows);
    if (slot->cached_tokens() == slot->save_at_) slot->attempt([slot = slot] { slot->sequence_.save(); });
    slot->deliver(states);
    if (slot->is_done() || !slot->unread().empty()) continue;
    slot->done_ = !slot->task_->generates();
    if (slot->is_done()) continue;
    const std::optional<Draw> draw = decoder_.draws_tokens() ? slot->task_->next_draw() : std::nullopt;
    if (draw) draws.push_back(*draw);
    (draw ? drawers : choosers).push_back({slot, states.row(states.rows - 1)});
  }
  if (!drawers.empty()) draw_tokens(drawers, draws);
  if (!choosers.empty()) choose_tokens(choosers);
}

/// The head is read once for all of them.
bool Engine::run_head(std::span<const Chooser> choosers, FunctionRef<void(ConstFloats states)> head) {
  last_states_.reshape(choosers.size(), choosers.front().state.size());
  for (size_t i = 0; i < choosers.size(); ++i)
    std::ranges::copy(choosers[i].state, last_states_.row(i).begin());
  try {
    head(last_states_);
    return true;
  } catch (...) {
    for (const Chooser& chooser : choosers) chooser.slot->fail(std::current_exception());
    return false;
  }
}

void Engine::draw_tokens(std::span<const Chooser> choosers, std::span<const Draw> draws) {
  std::vector<Token> tokens;
  run_head(choosers,
           [&](ConstFloats states) { tokens = decoder_.draw_tokens(states, vocabulary_size_, draws); });
  for (size_t i = 0; i < tokens.size(); ++i)
    choosers[i].slot->attempt([&] { choosers[i].slot->extend(tokens[i]); });
}

void Engine::choose_tokens(std::span<const Chooser> choosers) {
  size_t best = 1;
  for (const Chooser& chooser : choosers) {
    const size_t wanted = chooser.slot->task_->top_logits();
    best = best == 0 || wanted == 0 ? 0 : std::max(best, wanted);
  }
  logits_.reshape(choosers.size(), vocabulary_size_);
  if (!run_head(choosers, [&](ConstFloats states) { decoder_.best_logits(states, best, logits_.view()); }))
    return;
  for (size_t i = 0; i < choosers.size(); ++i) {
    Slot& slot = *choosers[i].slot;
    slot.attempt([&] { slot.extend(slot.task_->choose(logits_.row(i))); });
  }
}

}  // namespace bitfold
