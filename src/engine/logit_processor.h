#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "text/token.h"

namespace bitfold {

/// Is added to the logit of the last of `tokens`, whenever the text ends with the others.
struct SequenceBias {
  std::vector<Token> tokens;
  float bias;
};

/// How a text so far changes the logits of its next token. The rules apply in this order, as in transformers.
struct LogitRules {
  static constexpr double kMinRepetitionPenalty = 0.01;
  static constexpr double kMaxRepetitionPenalty = 100;

  std::vector<SequenceBias> biases{};
  /// Divides the logit of each token in the text, or multiplies it if it is negative.
  float repetition_penalty = 1;
  /// OpenAI's two, which count only new tokens.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  /// No run of this many tokens comes twice. 0: any may.
  size_t no_repeat_ngram_size = 0;
  /// The end tokens are banned until the text has this many tokens, and this many new ones.
  size_t min_length = 0;
  size_t min_new_tokens = 0;
  /// Follows a prompt of one token.
  std::optional<Token> forced_first{};
  /// One of these is the last token that there is room for.
  std::vector<Token> forced_last{};
  std::vector<Token> suppressed{};
  std::vector<Token> suppressed_at_first{};
};

/// Applies LogitRules to one text, as it grows.
class LogitProcessor {
 public:
  /// `rules` and `end_tokens` must outlive this. There is room for `room` new tokens.
  LogitProcessor(const LogitRules& rules, std::span<const Token> end_tokens, std::span<const Token> prompt,
                 size_t room);

  /// How many of the model's largest logits are sure to hold the `best` largest after `apply`. 0: all.
  size_t top_logits(size_t best) const;
  /// Whether `apply` would change nothing.
  bool is_idle() const {
    return biases_.empty() && repeats_.empty() && forced_.empty() && suppressed_.empty();
  }
  /// Passes over tokens that `logits` is too short for.
  void apply(std::span<float> logits) const;
  void append(Token token);

  size_t new_tokens() const { return text_.size() - prompt_length_; }

 private:
  /// Works out what the rules say of the next token.
  void look_ahead();
  bool text_ends_with(std::span<const Token> tokens) const;
  void ban_repeated_ngrams();

  const LogitRules& rules_;
  std::span<const Token> end_tokens_;
  std::vector<Token> text_;
  size_t prompt_length_;
  size_t room_;
  /// Each token that is penalized, and how often it came after the prompt.
  std::unordered_map<Token, size_t> repeats_;

  std::vector<std::pair<Token, float>> biases_;
  std::span<const Token> forced_;
  std::vector<Token> suppressed_;
};

}  // namespace bitfold
