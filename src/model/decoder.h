#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/sublayers/norm.h"
#include "backends/draw.h"
#include "base/os/file_watch.h"
#include "model/embedding.h"
#include "model/head_screen.h"
#include "model/sequence.h"

namespace bitfold {

/// Runs a ModelSpec on a back end. It keeps nothing of a text: that is in a Sequence.
class Decoder {
 public:
  /// Tokens that continue one sequence.
  struct Step {
    Sequence& sequence;
    std::span<const Token> tokens;
  };

  /// Prompts are run in batches of this many tokens, which bounds the working memory.
  static constexpr size_t kBatchTokens = 512;
  /// A GPU needs more to be kept busy.
  static constexpr size_t kDeviceBatchTokens = 4096;

  /// Keeps the runtime, and nothing else of `weights`.
  explicit Decoder(const Weights& weights, CacheType cache_type = CacheType::F16);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  const ModelSpec& spec() const { return spec_; }
  Runtime& runtime() const { return runtime_; }
  const Embedding& embedding() const { return embedding_; }
  size_t vocabulary_size() const { return embedding_.vocabulary_size(); }
  size_t context() const { return spec_.context; }
  /// An encoder takes a text only as a whole.
  size_t batch_tokens() const {
    return !spec_.is_causal() ? context() : runtime_.backend ? kDeviceBatchTokens : kBatchTokens;
  }
  Sequence new_sequence() const { return Sequence(stack_->new_cache()); }
  /// If so, a sequence can go back only a little, or not at all, unless it was saved or forked there.
  bool forgets() const { return stack_->forgets(); }
  /// Whether what `sequence` holds serves for the start of a text of `length`.
  bool suits(const Sequence& sequence, size_t length) const {
    return sequence.is_long_ == (length > spec_.short_context());
  }
  /// The most that a sequence of `tokens` takes, if it is run in batches.
  size_t cache_bytes(size_t tokens) const { return stack_->cache_bytes(tokens, batch_tokens()); }
  size_t cache_bytes_in_use() const { return stack_->cache_bytes_in_use(); }

  /// Throws if `tokens` would not fit the context. `what` names them: "the prompt".
  void require_context(size_t tokens, std::string_view what) const;

  /// Runs the steps of different sequences as one batch. The final hidden states, one row for each token from
  /// `first_wanted` on, are valid until the next call. If it throws, each sequence is rewound to where it
  /// was, or as near as it can be.
  ConstFloats forward(std::span<const Step> steps, size_t first_wanted = 0);

  /// Runs any number of tokens, and hands each batch's final hidden states to `consume`.
  void forward(Sequence& sequence, std::span<const Token> tokens,
               FunctionRef<void(size_t first, ConstFloats hidden)> consume);

  /// Runs one or more tokens, and returns the last one's final hidden state.
  ConstFloats advance(Sequence& sequence, std::span<const Token> tokens);

  bool has_head() const { return head_ != nullptr; }
  /// From hidden states to logits. Throws for a bare decoder.
  const Linear& head() const;

  /// Each row's logits, for a caller that looks only at its `best` largest (0: at all of them). Those are
  /// the whole head's; the others may be minus infinity. Only the first `logits.columns` tokens compete.
  void best_logits(ConstFloats hidden, size_t best, Floats logits);
  void best_logits(ConstFloats hidden, size_t best, std::span<float> logits) {
    best_logits(hidden, best, Floats{logits.data(), 1, logits.size()});
  }

  /// Whether the back end chooses tokens itself, and so spares the logits their journey to the CPU.
  bool draws_tokens() const { return device_head_ != nullptr; }
  /// A token for each row, from among the first `vocabulary`.
  std::vector<Token> draw_tokens(ConstFloats hidden, size_t vocabulary, std::span<const Draw> draws);

 private:
  void match_frequencies(Sequence& sequence, size_t more_tokens);
  ConstFloats run(std::span<const Step> steps, size_t first_wanted);

  /// Dense weights are read where they are mapped, so a file that is written to would mix two models.
  FileWatch watch_;
  std::string path_;
  ModelSpec spec_;
  Runtime& runtime_;
  Embedding embedding_;
  std::unique_ptr<Stack> stack_;
  std::optional<Norm> final_norm_;
  LinearPtr head_;
  const Linear* device_head_ = nullptr;
  /// The head's weight, if it is dense. Its screen is made on first use.
  std::optional<Tensor> dense_head_;
  std::optional<HeadScreen> screen_;
  Matrix all_logits_;
  Matrix states_;
};

}  // namespace bitfold
