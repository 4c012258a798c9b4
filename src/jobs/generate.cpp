#include "jobs/generate.h"

#include <algorithm>

#include "bitfold/error.h"

namespace bitfold {
namespace {

void add_end_tokens(const JsonView& config, std::vector<Token>& tokens) {
  const std::optional<JsonView> ids = config.find("eos_token_id");
  if (!ids) return;
  for (const JsonView& id : ids->is_array() ? ids->items() : std::vector{*ids}) {
    tokens.push_back(static_cast<Token>(id.integer()));
  }
}

Sampling sampling_of(const JsonView& config) {
  if (!config.boolean_or("do_sample", false)) return {};
  const auto within = [&](std::string_view key, double fallback, double highest) {
    const double value = config.number_or(key, fallback);
    const bool in_range = value >= 0 && value <= highest;
    if (!in_range) config.at(key).fail("is out of range", "correct the file");
    return static_cast<float>(value);
  };
  constexpr double kTransformersTopK = 50;
  return {.temperature = within("temperature", 1, Sampling::kMaxTemperature),
          .top_k = static_cast<size_t>(std::clamp(config.number_or("top_k", kTransformersTopK), 0.0, 1e9)),
          .top_p = within("top_p", 1, 1),
          .min_p = within("min_p", 0, 1)};
}

}  // namespace

GenerationSettings default_generation(const fs::path& folder, const Tokenizer* tokenizer) {
  GenerationSettings settings;
  if (const auto config = JsonView::read_if_present(folder / "config.json")) {
    add_end_tokens(*config, settings.end_tokens);
  }
  if (const auto config = JsonView::read_if_present(folder / "generation_config.json")) {
    add_end_tokens(*config, settings.end_tokens);
    settings.sampling = sampling_of(*config);
  }
  if (tokenizer != nullptr) {
    if (tokenizer->eos()) settings.end_tokens.push_back(*tokenizer->eos());
    settings.vocabulary_size = tokenizer->vocabulary_size();
  }
  return settings;
}

size_t PrefixCache::reusable(std::span<const Token> prompt) const {
  if (prompt.empty()) return 0;
  return std::ranges::mismatch(tokens_, prompt.first(prompt.size() - 1)).in1 - tokens_.begin();
}

std::span<const Token> PrefixCache::rewind_for(std::span<const Token> prompt) {
  tokens_.resize(reusable(prompt));
  sequence_.set_length(length());
  return prompt.subspan(length());
}

ConstFloats PrefixCache::advance(std::span<const Token> tokens) {
  const ConstFloats hidden = decoder_.advance(sequence_, tokens);
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  return hidden;
}

Generator::Generator(PrefixCache& cache, std::span<const Token> prompt, GenerationSettings settings)
    : cache_(cache),
      settings_(std::move(settings)),
      sampler_(settings_.sampling, cache.decoder().runtime().isa),
      logits_(std::min(cache.decoder().head().out_features(), settings_.vocabulary_size)) {
  if (prompt.empty()) throw UsageError("the prompt", "it has no tokens", "give some text to continue");
  cache.decoder().require_context(prompt.size(), "the prompt");
  const std::span<const Token> rest = cache.rewind_for(prompt);
  pending_.assign(rest.begin(), rest.end());
}

std::optional<Token> Generator::next(FunctionRef<bool()> should_stop) {
  if (finish_) return std::nullopt;
  if (made_ == settings_.max_tokens) {
    finish_ = Finish::MaxTokens;
  } else if (cache_.length() == cache_.decoder().context()) {
    finish_ = Finish::ContextFull;
  } else if (const std::optional<Token> token = choose(should_stop); !token) {
    finish_ = Finish::Stopped;
  } else if (std::ranges::count(settings_.end_tokens, *token) > 0) {
    finish_ = Finish::EndToken;
  } else {
    ++made_;
    pending_ = {*token};
    return token;
  }
  return std::nullopt;
}

std::optional<Token> Generator::choose(FunctionRef<bool()> should_stop) {
  Decoder& decoder = cache_.decoder();
  ConstFloats hidden;
  while (!pending_.empty()) {
    if (should_stop()) return std::nullopt;
    const auto count = static_cast<ptrdiff_t>(std::min(decoder.batch_tokens(), pending_.size()));
    hidden = cache_.advance({pending_.begin(), pending_.begin() + count});
    pending_.erase(pending_.begin(), pending_.begin() + count);
  }
  // Asking for all logits at first keeps the making of a screen out of the wait for the first token.
  decoder.best_logits(hidden, made_ == 0 ? 0 : settings_.sampling.contenders(), logits_);
  return sampler_.choose(logits_);
}

Finish generate(Decoder& decoder, std::span<const Token> prompt, const GenerationSettings& settings,
                FunctionRef<void(Token)> emit) {
  PrefixCache cache(decoder);
  return generate(cache, prompt, settings, emit, [] { return false; });
}

Finish generate(PrefixCache& cache, std::span<const Token> prompt, const GenerationSettings& settings,
                FunctionRef<void(Token)> emit, FunctionRef<bool()> should_stop) {
  Generator generator(cache, prompt, settings);
  while (const std::optional<Token> token = generator.next(should_stop)) emit(*token);
  return *generator.finish();
}

}  // namespace bitfold
