#include "server/completion.h"

#include <algorithm>
#include <cmath>

#include "text/unicode.h"

namespace bitfold::server {
namespace {

/// The choices of one prompt differ, and none repeats the first choice of a nearby seed.
GenerationSettings settings_for(const CompletionRequest& request, size_t index) {
  constexpr uint64_t kSeedStride = 0x9E3779B97F4A7C15;
  GenerationSettings settings = request.generation;
  settings.sampling.seed += index % request.choices_per_prompt * kSeedStride;
  return settings;
}

}  // namespace

Usage::Usage(const CompletionRequest& request) {
  for (const Prompt& each : request.prompts) prompt += each.tokens.size();
}

Completion::Completion(const ServedModel& model, const CompletionRequest& request, size_t index, Usage& usage,
                       std::function<void(Delta)> emit)
    : model_(model),
      request_(request),
      prompt_(request.prompts[index / request.choices_per_prompt]),
      is_first_choice_(index % request.choices_per_prompt == 0),
      usage_(usage),
      emit_(std::move(emit)),
      continuation_(settings_for(request, index), prompt_.tokens, model.context, model.decoder.runtime().isa),
      parser_(model.tokenizer, request.parsing),
      stops_(request.stops) {}

void Completion::read(size_t first, ConstFloats hidden) {
  if (request_.echo && request_.logprobs) score_prompt(first, hidden);
  if (first + hidden.rows < prompt_.tokens.size() || generates()) return;
  Delta delta = opening();
  delta.finish_reason = "length";
  emit_(std::move(delta));
}

void Completion::score_prompt(size_t first, ConstFloats hidden) {
  constexpr size_t kRowsAtOnce = 32;
  if (first == 0) prompt_scores_.push_back({prompt_.tokens.front()});
  const std::span<const Token> next = prompt().subspan(first + 1);
  const size_t rows = std::min(hidden.rows, next.size());
  Matrix logits;
  for (size_t start = 0; start < rows; start += kRowsAtOnce) {
    logits.reshape(std::min(kRowsAtOnce, rows - start), model_.decoder.vocabulary_size());
    model_.decoder.head().apply(hidden.slice_rows(start, logits.rows()), logits);
    for (size_t i = 0; i < logits.rows(); ++i)
      prompt_scores_.push_back(score(next[start + i], logits.row(i)));
  }
}

Delta Completion::opening() {
  if (!request_.echo) return {};
  const auto spell_out = [&] {
    std::string bytes;
    for (const Token token : prompt_.tokens) bytes += model_.tokenizer.bytes_of(token);
    return Utf8Assembler().push(bytes, /*last=*/true);
  };
  Delta delta{{.content = prompt_.text ? *prompt_.text : spell_out()}, std::move(prompt_scores_)};
  // The text does not show what the tokenizer added to it: BOS, or a first space.
  std::string_view rest = delta.reply.content;
  for (ScoredToken& scored : delta.scores) {
    scored.offset = characters_;
    std::string bytes = model_.tokenizer.bytes_of(scored.token);
    if (!rest.starts_with(bytes) && bytes.starts_with(' ')) bytes.erase(0, 1);
    if (!rest.starts_with(bytes)) continue;
    rest.remove_prefix(bytes.size());
    characters_ += count_characters(bytes);
  }
  characters_ = count_characters(delta.reply.content);
  return delta;
}

Token Completion::choose(std::span<float> logits) {
  thread_local std::vector<float> untouched;
  if (request_.logprobs) untouched.assign(logits.begin(), logits.end());
  const Token token = continuation_.choose(logits);
  if (request_.logprobs) chosen_score_ = score(token, untouched);
  return token;
}

bool Completion::accept(Token token) {
  if (continuation_.length() == 0) emit_(opening());
  continuation_.append(token);
  const bool is_end = continuation_.is_end(token);
  const std::optional<Finish> finish = continuation_.finish();

  usage_.generated += is_end ? 0 : 1;
  usage_.reasoning += !is_end && parser_.is_thinking() ? 1 : 0;
  Delta delta;
  // Scorers count on a logprob for whatever follows their prompt. A message's logprobs spell its content.
  if (chosen_score_ && !(is_end && request_.is_chat)) {
    delta.scores.emplace_back(std::move(*chosen_score_)).offset = characters_;
  }
  if (!is_end) delta.reply = parser_.push(token);
  std::string& content = delta.reply.content;
  characters_ += count_characters(content);
  content = stops_.push(content);
  if (model_.tokenizer.is_special(token)) content += stops_.push_unseen(model_.tokenizer.bytes_of(token));
  if (finish || parser_.is_over()) {
    Reply rest = parser_.finish();
    rest.content = stops_.push(rest.content);
    rest.content += stops_.finish();
    delta.reply.append(rest);
  }
  has_called_ |= !delta.reply.calls.empty();
  if (finish == Finish::EndToken || stops_.found() || parser_.is_over()) {
    delta.finish_reason = has_called_ ? "tool_calls" : "stop";
  } else if (finish) {
    delta.finish_reason = "length";
  }

  const bool goes_on = delta.finish_reason == nullptr;
  emit_(std::move(delta));
  return goes_on;
}

ScoredToken Completion::score(Token token, std::span<const float> logits) const {
  // An embedding's spare rows take no share, though a prompt may name one.
  const std::span<const float> known = logits.first(model_.vocabulary_size);
  const VectorKernels& kernels = vector_kernels(model_.decoder.runtime().isa);
  thread_local Buffer<float> scratch;
  const float best = kernels.largest(known);
  const double total = kernels.exponentials(known, best, 1, scratch.scratch(known.size()).data());
  const auto logprob_of = [&, log_total = std::log(total)](size_t id) {
    return static_cast<float>(logits[id] - best - log_total);
  };
  ScoredToken scored{token, logprob_of(token)};
  for (const size_t id : indices_of_largest(known, *request_.logprobs, model_.decoder.runtime().isa)) {
    scored.likeliest.push_back({static_cast<Token>(id), logprob_of(id)});
  }
  std::ranges::sort(scored.likeliest, {},
                    [](const Logprob& entry) { return std::pair(-entry.value, entry.token); });
  return scored;
}

}  // namespace bitfold::server
