// The one generation loop. `run`, `chat`, `bench`, calibration, the server and the libraries each give it
// tasks, and call `step` until those are done.
#pragma once

#include <exception>
#include <vector>

#include "engine/task.h"
#include "model/decoder.h"

namespace bitfold {

/// A text, and the model's cache of it. It outlives its task, so that the next one can reuse what they share.
class Slot {
 public:
  enum class Use { Once, Again };

  explicit Slot(Decoder& decoder, Use use = Use::Once)
      : decoder_(&decoder), use_(use), sequence_(decoder.new_sequence()) {}

  Decoder& decoder() const { return *decoder_; }
  size_t cached_tokens() const { return sequence_.length(); }
  /// How much of `prompt` need not be run. That never includes its last token, whose output is needed.
  size_t reusable(std::span<const Token> prompt) const;

  /// `task` must live for as long as the slot is stepped.
  void start(Task& task);
  /// Frees the cache. The task can go on, and its text will be run again.
  void drop_cache();

  bool is_done() const { return done_; }
  /// Throws what ended the task, if the model or the task itself threw.
  void rethrow_failure() const;

 private:
  friend class Engine;

  std::span<const Token> unread() const { return std::span(text_).subspan(sequence_.length()); }
  /// As much of that as one step may take.
  std::span<const Token> next_tokens() const;
  bool is_decoding() const { return text_.size() > task_->prompt().size() && unread().size() == 1; }
  void fail(std::exception_ptr failure);
  void attempt(FunctionRef<void()> work);
  void extend(Token token);
  void deliver(ConstFloats states);

  Decoder* decoder_;
  Use use_;
  Sequence sequence_;
  /// The length at which the sequence is saved, if any.
  size_t save_at_ = 0;
  Task* task_ = nullptr;
  std::vector<Token> text_;  ///< the prompt, and then the chosen tokens
  size_t delivered_ = 0;     ///< how much of the prompt the task has read
  bool done_ = true;
  std::exception_ptr failure_;
};

class Engine {
 public:
  /// How many tokens of prompts one step takes.
  struct Chunk {
    size_t alone;
    size_t beside_decoding;  ///< fewer, since streams are waiting on the step
  };

  /// Tasks choose among the first `vocabulary_size` tokens.
  Engine(Decoder& decoder, size_t vocabulary_size, Chunk chunk)
      : decoder_(decoder), vocabulary_size_(vocabulary_size), chunk_(chunk) {}

  /// One pass of the model, over the next token of every slot that is decoding and a chunk of the prompts. A
  /// failure ends the tasks that it touches, and stays in their slots.
  void step(std::span<Slot* const> slots);

 private:
  /// One slot's part in a step.
  struct Turn {
    Slot* slot;
    std::span<const Token> tokens;
  };

  /// A slot that is due a token, and the final state that decides it.
  struct Chooser {
    Slot* slot;
    std::span<const float> state;
  };

  std::vector<Turn> plan(std::span<Slot* const> slots) const;
  void run(std::span<const Turn> turns);
  bool run_head(std::span<const Chooser> choosers, FunctionRef<void(ConstFloats states)> head);
  void draw_tokens(std::span<const Chooser> choosers, std::span<const Draw> draws);
  void choose_tokens(std::span<const Chooser> choosers);

  Decoder& decoder_;
  size_t vocabulary_size_;
  Chunk chunk_;
  Matrix last_states_;
  Matrix logits_;
};

}  // namespace bitfold
