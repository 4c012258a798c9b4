#include "engine/engine.h"

#include <algorithm>
#include <array>
#include <utility>

#include <fmt/core.h>

#include "backends/cpu/kernels/panel.h"
#include "backends/cuda/host/device_backend.h"
#include "base/os/process.h"
#include "base/stopwatch.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

/// Up to so many tokens, every product sums each one as it would alone.
constexpr size_t kMostDraftingTokens = kStreamingTokens;

size_t bytes_in(const Decoder* decoder, size_t tokens) {
  return decoder == nullptr ? 0 : growth_of(*decoder, tokens + kMostDraftingTokens);
}

size_t bytes_in(const Decoder& decoder, const EngineSetup& setup, size_t tokens) {
  return bytes_in(&decoder, tokens) + bytes_in(setup.draft_model, tokens);
}

size_t fitting_context(const Decoder& decoder, const EngineSetup& setup) {
  size_t too_long = std::min(setup.context, decoder.context()) + 1;
  if (!setup.cache_bytes) return too_long - 1;
  if (const size_t least = bytes_in(decoder, setup, 1); least > *setup.cache_bytes) {
    throw UsageError("--cache-size", fmt::format("this model's shortest text needs {}", format_bytes(least)),
                     "give more than that");
  }
  size_t fitting = 1;
  while (too_long - fitting > 1) {
    const size_t middle = fitting + (too_long - fitting) / 2;
    (bytes_in(decoder, setup, middle) <= *setup.cache_bytes ? fitting : too_long) = middle;
  }
  return fitting;
}

size_t usual_budget(const Decoder& decoder, const EngineSetup& setup, size_t context) {
  const std::shared_ptr<device::Backend>& backend = decoder.runtime().backend;
  const size_t memory = backend ? backend->properties().memory_bytes : usable_memory_bytes();
  const size_t one = bytes_in(decoder, setup, context);
  return std::max(one, std::min((setup.sequences + 1) * one, memory / 4));
}

size_t draft_share(size_t budget, const Decoder& decoder, const EngineSetup& setup, size_t context) {
  const auto whole = static_cast<double>(std::max<size_t>(bytes_in(decoder, setup, context), 1));
  return static_cast<size_t>(static_cast<double>(budget) / whole *
                             static_cast<double>(bytes_in(setup.draft_model, context)));
}

}  // namespace

Engine::Engine(Decoder& decoder, const EngineSetup& setup)
    : decoder_(decoder),
      setup_(setup),
      vocabulary_size_(std::min(setup.vocabulary_size, decoder.vocabulary_size())),
      context_(fitting_context(decoder, setup)),
      budget_(setup.cache_bytes ? *setup.cache_bytes : usual_budget(decoder, setup, context_)),
      draft_budget_(draft_share(budget_, decoder, setup, context_)),
      prefixes_(decoder, budget_ - draft_budget_, setup.kept_texts) {
  if (Decoder* draft = setup.draft_model) {
    draft_model_.emplace(DraftModel{*draft,
                                    std::min(vocabulary_size_, draft->vocabulary_size()),
                                    {*draft, draft_budget_, setup.kept_texts}});
  }
}

void Engine::require_context(size_t tokens, std::string_view what) const {
  decoder_.require_context(tokens, what);
  if (tokens <= context_) return;
  throw Error("--cache-size", fmt::format("it holds {} tokens, and {} has {}", context_, what, tokens),
              fmt::format("give at least {}, or use fewer tokens",
                          format_bytes(bytes_in(decoder_, setup_, tokens) + 100'000)));
}

size_t Engine::bytes_for(size_t tokens) const {
  return bytes_in(decoder_, setup_, std::min(tokens, context_));
}

void Engine::step(std::span<Slot* const> slots, Chunk chunk) {
  for (Slot* slot : slots) {
    if (!slot->is_done() && !slot->sequence_) slot->attempt([&] { attach(*slot, slots); });
  }
  std::vector<Turn> turns = plan(slots, chunk);
  add_drafts(turns);
  if (!turns.empty()) run(turns, chunk);
  for (Slot* slot : slots) {
    if (slot->is_done()) release(*slot);
  }
  counts_.cache_bytes =
      decoder_.cache_bytes_in_use() + (draft_model_ ? draft_model_->decoder.cache_bytes_in_use() : 0);
}

/// Gives a slot its cache, unless it does better to wait for another that is reading the same.
void Engine::attach(Slot& slot, std::span<Slot* const> others) {
  constexpr size_t kLeastWorthAStep = 16;
  // A chat's next prompt repeats this one, but for the tokens that open the answer, which templates rewrite.
  constexpr size_t kOpeningTokens = 16;
  const PrefixCache::Query query = slot.query();
  auto [sequence, common] = prefixes_.find(query);
  const size_t worthwhile = sequence.length() + kLeastWorthAStep;
  if (prefixes_.is_on() && slot.is_worth_keeping_) {
    for (Slot* other : others) {
      if (!other->sequence_ || other->is_done() || other->task_.cache_scope() != query.scope) continue;
      const size_t shared = common_length(other->text_, query.start);
      if (shared < worthwhile || shared <= other->cached_tokens()) continue;
      other->snapshots_.insert(shared);
      return;
    }
    slot.snapshots_ = {query.length - (decoder_.forgets() ? std::min(query.length, kOpeningTokens) : 0)};
    if (common >= worthwhile) slot.snapshots_.insert(common);  // where two texts part, more will
  }

  slot.sequence_ = std::move(sequence);
  if (draft_model_ || setup_.drafts_ngrams)
    slot.speculation_.emplace(draft_model_ ? model_drafter(*draft_model_, query.scope) : ngram_drafter());
  if (std::exchange(slot.has_begun_, true)) return;
  counts_.prompt_tokens += slot.length();
  counts_.cached_tokens += slot.cached_tokens();
  slot.task_.begin(slot.cached_tokens());
}

void Engine::release(Slot& slot) {
  if (slot.sequence_ && slot.is_worth_keeping_ && !slot.failure_) {
    slot.attempt([&] {
      prefixes_.keep(*slot.sequence_, slot.task_.cache_scope());
      if (slot.speculation_) slot.speculation_->retire();
    });
  }
  slot.sequence_.reset();
  slot.speculation_.reset();
}

std::vector<Engine::Turn> Engine::plan(std::span<Slot* const> slots, Chunk chunk) const {
  std::vector<Turn> turns;
  const auto add = [&](Slot* slot, std::span<const Token> tokens) {
    turns.push_back({slot, {tokens.begin(), tokens.end()}});
  };
  std::vector<Slot*> readers;  // the shortest first
  for (Slot* slot : slots) {
    if (slot->is_done() || !slot->sequence_) continue;
    // A recurrent state that went back over a wrong guess has a few tokens to run again.
    if (slot->length() > slot->task_.prompt().size() && slot->unread().size() <= kMostDraftingTokens) {
      add(slot, slot->next_tokens());
    } else {
      const auto length = [](const Slot* reader) { return reader->unread().size(); };
      readers.insert(std::ranges::upper_bound(readers, length(slot), {}, length), slot);
    }
  }
  // The prompts share a chunk evenly. What a short one leaves goes to the longer ones.
  size_t budget = std::max(turns.empty() ? chunk.alone : chunk.beside_decoding, readers.size());
  for (size_t i = 0; i < readers.size(); ++i) {
    std::span<const Token> tokens = readers[i]->next_tokens();
    if (decoder_.spec().is_causal())
      tokens = tokens.first(std::min(tokens.size(), ceil_div(budget, readers.size() - i)));
    add(readers[i], tokens);
    budget -= std::min(budget, tokens.size());
  }
  return turns;
}

/// A step that has more tokens than drafting may is bound by arithmetic already.
void Engine::add_drafts(std::span<Turn> turns) {
  size_t spare = kMostDraftingTokens;
  for (const Turn& turn : turns) spare -= std::min(spare, turn.tokens.size());
  for (size_t i = 0; i < turns.size(); ++i) {
    Slot& slot = *turns[i].slot;
    if (!slot.speculation_ || slot.unread().size() > 1 || slot.length() == slot.task_.prompt().size())
      continue;
    // Guesses must not be what makes a text long. For one that is, this wraps round to no limit.
    const size_t until_long = decoder_.spec().short_context() - slot.length();
    const size_t most = std::min({ceil_div(spare, turns.size() - i), slot.task_.room() - 1, until_long});
    slot.attempt([&] {
      const std::vector<Token> draft = slot.speculation_->draft(slot.text_, most, turns.size(), costs_);
      if (!draft.empty() && decoder_.forgets()) slot.sequence_->save();
      std::ranges::copy(draft, std::back_inserter(turns[i].tokens));
      turns[i].drafted = draft.size();
    });
    spare -= turns[i].drafted;
  }
}

void Engine::run(std::span<const Turn> turns, Chunk chunk) {
  const Stopwatch stopwatch;
  std::vector<Decoder::Step> steps;
  size_t growth = 0;
  size_t step_tokens = 0;
  for (const Turn& turn : turns) {
    steps.push_back({turn.slot->sequence_.value(), turn.tokens});
    growth += growth_of(decoder_, turn.tokens.size());
    step_tokens += turn.tokens.size();
  }
  prefixes_.make_room(growth);
  // The model can skip the outputs of a batch's first tokens, if nothing reads them.
  const Turn& first = turns.front();
  size_t skipped = 0;
  if (!first.slot->task_.reads_prompt())
    skipped = std::min(first.tokens.size(), first.slot->unread().size() - 1);

  ConstFloats hidden;
  try {
    hidden = decoder_.forward(steps, skipped);
  } catch (...) {
    // A pass that fails advances no sequence, so each can be tried alone to find the one at fault.
    if (turns.size() == 1 && first.drafted == 0) return first.slot->fail(std::current_exception());
    for (const Turn& turn : turns) {
      if (!turn.slot->is_done()) run(plan({&turn.slot, 1}, chunk), chunk);
    }
    return;
  }
  ++counts_.steps;

  std::vector<Chooser> choosers;
  for (const Turn& turn : turns) {
    Slot& slot = *turn.slot;
    const ConstFloats states = hidden.slice_rows(0, turn.tokens.size() - std::exchange(skipped, 0));
    hidden = hidden.slice_rows(states.rows, hidden.rows - states.rows);
    slot.attempt([&] {
      if (turn.drafted == 0 && slot.snapshots_.contains(slot.cached_tokens()))
        prefixes_.keep(slot.sequence_.value(), slot.task_.cache_scope());
      slot.deliver(states);
    });
    if (slot.is_done() || slot.cached_tokens() < slot.length()) continue;
    slot.done_ = !slot.task_.generates();
    if (slot.is_done()) continue;
    choosers.push_back({&slot, states.slice_rows(states.rows - 1 - turn.drafted, 1 + turn.drafted),
                        std::span(turn.tokens).last(turn.drafted)});
    counts_.drafted_tokens += turn.drafted;
  }
  if (decoder_.draws_tokens()) draw_tokens(choosers);
  if (!choosers.empty()) choose_tokens(choosers);

  for (const Turn& turn : turns) {
    Slot& slot = *turn.slot;
    if (turn.drafted > 0) slot.sequence_.value().rewind(slot.length() - (slot.is_done() ? 0 : 1));
  }
  if (step_tokens <= kMostDraftingTokens) costs_.observe(step_tokens, stopwatch.seconds());
}

/// Returns whether the token was guessed, so that the next one's state is at hand.
bool Engine::take(Chooser& chooser, Token token) {
  chooser.slot->attempt([&] { chooser.slot->extend(token); });
  ++counts_.generated_tokens;
  if (chooser.slot->is_done() || chooser.draft.empty() || chooser.draft.front() != token) return false;
  ++counts_.accepted_tokens;
  chooser.states = chooser.states.slice_rows(1, chooser.states.rows - 1);
  chooser.draft = chooser.draft.subspan(1);
  return true;
}

/// The head is read once for all of them.
bool Engine::run_head(std::span<const Chooser> choosers, size_t most_rows,
                      FunctionRef<void(ConstFloats states)> head) {
  std::vector<std::span<const float>> rows;
  for (const Chooser& chooser : choosers) {
    for (size_t row = 0; row < std::min(chooser.states.rows, most_rows); ++row)
      rows.push_back(chooser.states.row(row));
  }
  last_states_.reshape(rows.size(), rows.front().size());
  for (size_t i = 0; i < rows.size(); ++i) std::ranges::copy(rows[i], last_states_.row(i).begin());
  try {
    head(last_states_);
    return true;
  } catch (...) {
    for (const Chooser& chooser : choosers) chooser.slot->fail(std::current_exception());
    return false;
  }
}

/// Leaves in `choosers` those whose next token the back end cannot draw.
void Engine::draw_tokens(std::vector<Chooser>& choosers) {
  for (std::vector<Chooser> due = std::exchange(choosers, {}); !due.empty();) {
    std::vector<Chooser> drawers;
    std::vector<Draw> draws;
    for (const Chooser& chooser : std::exchange(due, {})) {
      const std::optional<Draw> draw = chooser.slot->task_.next_draw();
      if (draw) draws.push_back(*draw);
      (draw ? drawers : choosers).push_back(chooser);
    }
    if (drawers.empty()) return;
    std::vector<Token> tokens;
    run_head(drawers, 1,
             [&](ConstFloats states) { tokens = decoder_.draw_tokens(states, vocabulary_size_, draws); });
    for (size_t i = 0; i < tokens.size(); ++i) {
      if (take(drawers[i], tokens[i])) due.push_back(drawers[i]);
    }
  }
}

void Engine::choose_tokens(std::span<Chooser> choosers) {
  size_t best = 1;
  for (const Chooser& chooser : choosers) {
    // A penalty asks for one more with each token.
    const size_t wanted = chooser.slot->task_.top_logits();
    best = best == 0 || wanted == 0 ? 0 : std::max(best, wanted + chooser.draft.size());
  }
  const auto compute_logits = [&](ConstFloats states) {
    logits_.reshape(states.rows, vocabulary_size_);
    decoder_.best_logits(states, best, logits_.view());
  };
  if (!run_head(choosers, SIZE_MAX, compute_logits)) return;

  size_t next_row = 0;
  for (Chooser& chooser : choosers) {
    Slot& slot = *chooser.slot;
    size_t row = std::exchange(next_row, next_row + chooser.states.rows);
    slot.attempt([&] {
      for (bool goes_on = true; goes_on; ++row) {
        const size_t wanted = slot.task_.top_logits();
        if (best != 0 && (wanted == 0 || wanted > best))
          decoder_.best_logits(chooser.states.slice_rows(0, 1), wanted, logits_.row(row));
        goes_on = take(chooser, slot.task_.choose(logits_.row(row)));
      }
    });
  }
}

}  // namespace bitfold
