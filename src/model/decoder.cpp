#include "model/decoder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include <fmt/core.h>

#include "backends/backend.h"
#include "backends/cpu/for_each_token.h"
#include "backends/cuda/host/device_backend.h"
#include "bitfold/error.h"
#include "model/describe.h"
#include "model/head.h"

namespace bitfold {
namespace {

[[noreturn]] void fail_for_infinity(const std::string& model) {
  throw Error(model, "its output is NaN or infinite, so some of its weights probably are",
              "download or save the model again");
}

void expect_finite(std::span<const float> output, const std::string& model, Isa isa) {
  if (!std::isfinite(vector_kernels(isa).magnitudes(output).total)) fail_for_infinity(model);
}

void expect_finite(ConstFloats outputs, const std::string& model, Runtime& runtime) {
  for_each_token(runtime.pool, outputs.rows,
                 [&](size_t token) { expect_finite(outputs.row(token), model, runtime.isa); });
}

/// A dense head is never read as a whole before it is used, and sampling would pass over a NaN.
class CheckedHead final : public Linear {
 public:
  CheckedHead(LinearPtr head, std::string model, const FileWatch& watch, Runtime& runtime)
      : Linear(head->in_features(), head->out_features()),
        head_(std::move(head)),
        model_(std::move(model)),
        watch_(watch),
        runtime_(runtime) {}

  void apply(ConstFloats x, Floats y) const override {
    head_->apply(x, y);
    watch_.require_unchanged();
    expect_finite(y, model_, runtime_);
  }

 private:
  LinearPtr head_;
  std::string model_;
  const FileWatch& watch_;
  Runtime& runtime_;
};

}  // namespace

Decoder::Decoder(const Weights& weights, CacheType cache_type)
    : watch_(weights.checkpoint().weight_files()),
      path_(weights.checkpoint().path().string()),
      spec_(describe_model(weights.checkpoint())),
      runtime_(weights.runtime()),
      embedding_(spec_, weights),
      stack_(make_stack(spec_, weights, runtime_, cache_type)),
      final_norm_(optional_norm(spec_.final_norm, weights, runtime_.isa)) {
  if (!bitfold::has_head(spec_, weights)) return;
  LinearPtr head = load_head(spec_, weights, embedding_);
  if (runtime_.backend && spec_.head.cap == 0 && vocabulary_size() <= Draw::kMostTokens)
    device_head_ = head.get();
  head_ = std::make_unique<CheckedHead>(std::move(head), path_, watch_, runtime_);
  // A GPU reads the whole head sooner than the CPU a screen.
  if (!runtime_.backend && !runtime_.exact) dense_head_ = dense_head(spec_, weights, embedding_);
}

void Decoder::require_context(size_t tokens, std::string_view what) const {
  if (tokens <= context()) return;
  throw Error(path_,
              fmt::format("{} has {} tokens, but the model's context holds {}", what, tokens, context()),
              "use fewer tokens");
}

ConstFloats Decoder::forward(std::span<const Step> steps, size_t first_wanted) {
  for (const auto& [sequence, tokens] : steps) {
    require_context(sequence.length() + tokens.size(), "the text");
    if (sequence.length() > 0 && !spec_.is_causal())
      throw Error(path_, "it is an encoder, which cannot continue a text", "give it the whole text at once");
    match_frequencies(sequence, tokens.size());
  }
  try {
    return run(steps, first_wanted);
  } catch (...) {
    for (const Step& step : steps) step.sequence.rewind(step.sequence.length());
    throw;
  }
}

/// Keys that were turned by the other frequencies are of no use, so their tokens are run again.
void Decoder::match_frequencies(Sequence& sequence, size_t more_tokens) {
  const bool is_long =
      std::max(sequence.expected_length_, sequence.length() + more_tokens) > spec_.short_context();
  if (std::exchange(sequence.is_long_, is_long) == is_long) return;
  const std::vector<Token> text = sequence.tokens_;
  sequence.rewind(0);
  for (size_t first = 0; first < text.size(); first += batch_tokens()) {
    const Step step{sequence, std::span(text).subspan(first, std::min(batch_tokens(), text.size() - first))};
    run({&step, 1}, step.tokens.size());
  }
}

ConstFloats Decoder::run(std::span<const Step> steps, size_t first_wanted) {
  std::vector<Run> runs;
  size_t rows = 0;
  for (const auto& [sequence, tokens] : steps) {
    runs.push_back({sequence.cache_.get(), sequence.length(), tokens.size(), sequence.is_long_});
    rows += tokens.size();
  }
  states_.reshape(rows, spec_.state_width());
  size_t row = 0;
  for (const auto& [sequence, tokens] : steps) {
    embedding_.look_up(tokens, sequence.length(), states_.view().slice_rows(row, tokens.size()));
    row += tokens.size();
  }

  stack_->apply(runs, states_, first_wanted);
  watch_.require_unchanged();
  const Floats wanted = states_.view().block(first_wanted, 0, rows - first_wanted, spec_.hidden);
  for_each_token(runtime_.pool, wanted.rows, [&](size_t token) {
    if (final_norm_) final_norm_->apply(wanted.row(token));
    expect_finite(wanted.row(token), path_, runtime_.isa);
  });
  for (const auto& [sequence, tokens] : steps)
    sequence.tokens_.insert(sequence.tokens_.end(), tokens.begin(), tokens.end());
  return wanted;
}

void Decoder::forward(Sequence& sequence, std::span<const Token> tokens,
                      FunctionRef<void(size_t, ConstFloats)> consume) {
  require_context(sequence.length() + tokens.size(), "the text");
  sequence.expect(sequence.length() + tokens.size());
  for (size_t first = 0; first < tokens.size(); first += batch_tokens()) {
    const Step step{sequence, tokens.subspan(first, std::min(batch_tokens(), tokens.size() - first))};
    consume(first, forward({&step, 1}));
  }
}

ConstFloats Decoder::advance(Sequence& sequence, std::span<const Token> tokens) {
  require_context(sequence.length() + tokens.size(), "the text");
  sequence.expect(sequence.length() + tokens.size());
  for (; tokens.size() > batch_tokens(); tokens = tokens.subspan(batch_tokens())) {
    forward(std::array{Step{sequence, tokens.first(batch_tokens())}}, batch_tokens());
  }
  return forward(std::array{Step{sequence, tokens}}, tokens.size() - 1);
}

const Linear& Decoder::head() const {
  if (!has_head()) {
    throw Error(path_,
                fmt::format("it is {} with no head, so it gives no logits",
                            spec_.is_causal() ? "a bare decoder" : "an encoder"),
                "use `bitfold forward` for its hidden states");
  }
  return *head_;
}

void Decoder::best_logits(ConstFloats hidden, size_t best, Floats logits) {
  if (dense_head_) {
    if (!HeadScreen::suits(vocabulary_size(), best)) {
      dense_logits(*dense_head_, hidden, logits, runtime_);
      watch_.require_unchanged();
      expect_finite(logits, path_, runtime_);
    } else {
      if (!screen_) screen_.emplace(*dense_head_, runtime_);
      screen_->best_logits(hidden, best, logits);
      watch_.require_unchanged();
    }
    return cap_logits(spec_.head.cap, logits, runtime_);
  }
  all_logits_.reshape(hidden.rows, vocabulary_size());
  head().apply(hidden, all_logits_);
  for (size_t row = 0; row < hidden.rows; ++row) {
    std::copy_n(all_logits_.row(row).begin(), logits.columns, logits.row(row).begin());
  }
}

std::vector<Token> Decoder::draw_tokens(ConstFloats hidden, size_t vocabulary, std::span<const Draw> draws) {
  std::vector<Token> tokens = runtime_.backend->draw(*device_head_, hidden, vocabulary, draws);
  if (std::ranges::count(tokens, Draw::kFailed) > 0) fail_for_infinity(path_);
  return tokens;
}

}  // namespace bitfold
