// The one generation loop. `run`, `chat`, `bench`, calibration, the server and the libraries each give it
// tasks, and call `step` until those are done.
#pragma once

#include <atomic>
#include <vector>

#include "engine/slot.h"

namespace bitfold {

struct EngineSetup {
  /// Tasks choose among so many tokens, if the model has them.
  size_t vocabulary_size = SIZE_MAX;
  /// The longest text, if the model and `cache_bytes` allow it.
  size_t context = SIZE_MAX;
  /// For all caches together. By default there is room for `sequences` and one more, up to a quarter of the
  /// memory, and always for one.
  std::optional<size_t> cache_bytes{};
  size_t sequences = 1;
  /// How many the prefix cache may hold.
  size_t kept_texts = 0;
  bool drafts_ngrams = false;
  /// It outlives the engine.
  Decoder* draft_model = nullptr;
};

class Engine {
 public:
  /// Since the start. Any thread may read them.
  struct Counts {
    std::atomic<size_t> steps, prompt_tokens, cached_tokens, generated_tokens, drafted_tokens,
        accepted_tokens;
    /// As of the last step.
    std::atomic<size_t> cache_bytes;
  };

  /// How many tokens of prompts one step takes.
  struct Chunk {
    size_t alone;
    size_t beside_decoding;  ///< fewer, since streams are waiting on the step
  };

  Engine(Decoder& decoder, const EngineSetup& setup);

  Decoder& decoder() const { return decoder_; }
  size_t context() const { return context_; }
  /// As the decoder's, which may be longer.
  void require_context(size_t tokens, std::string_view what) const;
  const Counts& counts() const { return counts_; }

  /// The slots that are stepped or hold a cache stay within the budget if their `bytes_for` add up to no
  /// more. The prefix cache has what they leave.
  size_t budget() const { return budget_; }
  size_t bytes_for(size_t tokens) const;

  /// One pass of the model, over the next tokens of every slot that is decoding and a chunk of the prompts. A
  /// failure ends the tasks that it touches, and stays in their slots.
  void step(std::span<Slot* const> slots, Chunk chunk);
  void step(std::span<Slot* const> slots) { step(slots, {decoder_.batch_tokens(), decoder_.batch_tokens()}); }

  /// Hands a slot's cache to the prefix cache, as happens when it is done. It can still be stepped again.
  void release(Slot& slot);

 private:
  /// One slot's part in a step.
  struct Turn {
    Slot* slot;
    /// The last `drafted` are guesses.
    std::vector<Token> tokens;
    size_t drafted = 0;
  };

  /// A slot that is due a token. The first state decides it, and each guess that is right brings on the next.
  struct Chooser {
    Slot* slot;
    ConstFloats states;
    std::span<const Token> draft;
  };

  void attach(Slot& slot, std::span<Slot* const> others);
  std::vector<Turn> plan(std::span<Slot* const> slots, Chunk chunk) const;
  void add_drafts(std::span<Turn> turns);
  void run(std::span<const Turn> turns, Chunk chunk);
  bool take(Chooser& chooser, Token token);
  bool run_head(std::span<const Chooser> choosers, size_t most_rows,
                FunctionRef<void(ConstFloats states)> head);
  void draw_tokens(std::vector<Chooser>& choosers);
  void choose_tokens(std::span<Chooser> choosers);

  Decoder& decoder_;
  EngineSetup setup_;
  size_t vocabulary_size_;
  size_t context_;
  size_t budget_;
  /// The part of that which the draft model's caches have.
  size_t draft_budget_;
  PrefixCache prefixes_;
  std::optional<DraftModel> draft_model_;
  StepCosts costs_;
  Counts counts_{};
  Matrix last_states_;
  Matrix logits_;
};

}  // namespace bitfold
