#include "engine/logit_processor.h"

#include <algorithm>
#include <cmath>

namespace bitfold {

LogitProcessor::LogitProcessor(const LogitRules& rules, std::span<const Token> end_tokens,
                               std::span<const Token> prompt, size_t room)
    : rules_(rules),
      end_tokens_(end_tokens),
      text_(prompt.begin(), prompt.end()),
      prompt_length_(prompt.size()),
      room_(room) {
  if (rules.repetition_penalty != 1) {
    for (const Token token : prompt) repeats_[token] = 0;
  }
  look_ahead();
}

void LogitProcessor::append(Token token) {
  text_.push_back(token);
  if (rules_.repetition_penalty != 1 || rules_.presence_penalty != 0 || rules_.frequency_penalty != 0) {
    ++repeats_[token];
  }
  look_ahead();
}

void LogitProcessor::look_ahead() {
  biases_.clear();
  for (const auto& [tokens, bias] : rules_.biases) {
    // transformers waits until the text is as long as the whole sequence.
    if (tokens.size() <= text_.size() && text_ends_with(std::span(tokens).first(tokens.size() - 1))) {
      biases_.emplace_back(tokens.back(), bias);
    }
  }
  ban_repeated_ngrams();
  if (text_.size() < rules_.min_length || new_tokens() < rules_.min_new_tokens) {
    for (const Token token : end_tokens_) biases_.emplace_back(token, -INFINITY);
  }

  forced_ = {};
  if (rules_.forced_first && text_.size() == 1) forced_ = {&*rules_.forced_first, 1};
  if (!rules_.forced_last.empty() && new_tokens() + 1 == room_) forced_ = rules_.forced_last;

  suppressed_ = rules_.suppressed;
  const size_t first_free = rules_.forced_first && prompt_length_ == 1 ? 2 : prompt_length_;
  if (text_.size() == first_free)
    std::ranges::copy(rules_.suppressed_at_first, std::back_inserter(suppressed_));
}

bool LogitProcessor::text_ends_with(std::span<const Token> tokens) const {
  return std::ranges::equal(std::span(text_).last(tokens.size()), tokens);
}

void LogitProcessor::ban_repeated_ngrams() {
  const size_t size = rules_.no_repeat_ngram_size;
  if (size == 0) return;
  for (size_t end = size; end <= text_.size(); ++end) {
    const std::span<const Token> ngram = std::span(text_).subspan(end - size, size);
    if (text_ends_with(ngram.first(size - 1))) biases_.emplace_back(ngram.back(), -INFINITY);
  }
}

// Each token that is lowered lets one more move up. A token that is raised could come from anywhere.
size_t LogitProcessor::top_logits(size_t best) const {
  const bool raises = rules_.repetition_penalty < 1 || rules_.presence_penalty < 0 ||
                      rules_.frequency_penalty < 0 ||
                      std::ranges::any_of(biases_, [](const auto& entry) { return entry.second > 0; });
  return best == 0 || raises ? 0 : best + biases_.size() + repeats_.size() + suppressed_.size();
}

void LogitProcessor::apply(std::span<float> logits) const {
  float spare = 0;
  const auto logit_of = [&](Token token) -> float& {
    return static_cast<size_t>(token) < logits.size() ? logits[token] : spare;
  };
  for (const auto& [token, bias] : biases_) logit_of(token) += bias;
  for (const auto& [token, count] : repeats_) {
    float& logit = logit_of(token);
    logit = logit < 0 ? logit * rules_.repetition_penalty : logit / rules_.repetition_penalty;
    if (count > 0) logit -= rules_.presence_penalty + static_cast<float>(count) * rules_.frequency_penalty;
  }
  if (!forced_.empty()) std::ranges::fill(logits, -INFINITY);
  for (const Token token : forced_) logit_of(token) = 0;
  for (const Token token : suppressed_) logit_of(token) = -INFINITY;
}

}  // namespace bitfold
