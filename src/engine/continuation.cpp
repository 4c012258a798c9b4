#include "engine/continuation.h"

#include <algorithm>
#include <cmath>

#include "bitfold/error.h"

namespace bitfold {

Continuation::Continuation(GenerationSettings settings, std::span<const Token> prompt, size_t context,
                           Isa isa)
    : settings_(std::move(settings)),
      max_tokens_(settings_.max_tokens_after(prompt.size())),
      room_in_context_(context - std::min(context, prompt.size())),
      processor_(settings_.rules, settings_.end_tokens, prompt, std::min(max_tokens_, room_in_context_)),
      sampler_(settings_.sampling, isa) {
  if (settings_.grammar) match_.emplace(*settings_.grammar);
  for (const Token token : prompt) completes_stop_string(token);
}

Token Continuation::choose(std::span<float> logits) {
  const auto is_all_banned = [&] {
    return std::ranges::all_of(logits, [](float logit) { return logit == -INFINITY; });
  };
  processor_.apply(logits);
  if (is_all_banned()) {
    throw Error("the model's generation config", "it bans every token that could come next",
                "correct it, or pass --ignore-generation-config");
  }
  if (match_) {
    match_->mask(logits, settings_.end_tokens);
    if (is_all_banned()) {
      throw Error("the schema", "none of the model's tokens could come next in it",
                  "loosen the schema, or pass --ignore-generation-config");
    }
  }
  return sampler_.choose(logits);
}

void Continuation::append(Token token) {
  processor_.append(token);
  if (match_ && !is_end(token)) match_->accept(token);
  has_ended_ = is_end(token) || (match_ ? match_->is_over() : completes_stop_string(token));
}

bool Continuation::is_end(Token token) const { return std::ranges::count(settings_.end_tokens, token) > 0; }

std::optional<Finish> Continuation::finish() const {
  if (has_ended_) return Finish::EndToken;
  if (length() == max_tokens_) return Finish::MaxTokens;
  if (length() == room_in_context_) return Finish::ContextFull;
  return std::nullopt;
}

bool Continuation::completes_stop_string(Token token) {
  if (settings_.stop_strings.empty()) return false;
  const size_t before = tail_.size();
  tail_ += settings_.tokenizer->bytes_of(token);
  bool found = false;
  size_t longest = 0;
  for (const std::string& stop : settings_.stop_strings) {
    found = found || tail_.find(stop, before - std::min(before, stop.size() - 1)) != tail_.npos;
    longest = std::max(longest, stop.size());
  }
  tail_.erase(0, tail_.size() - std::min(tail_.size(), longest));
  return found;
}

}  // namespace bitfold
