#include "quantize/sampled_text.h"

#include <algorithm>
#include <deque>
#include <random>

#include "base/arithmetic.h"
#include "bitfold/error.h"
#include "containers/container.h"
#include "engine/engine.h"
#include "engine/sampler.h"
#include "model/describe.h"
#include "model/head.h"
#include "text/tokenizer.h"

namespace bitfold {
namespace {

// For a given budget, variety is worth more than length.
constexpr size_t kWindowTokens = 256;
// Sampling many windows at once makes it compute-bound, like prefill.
constexpr size_t kWindowsAtOnce = 32;

std::optional<Tokenizer> find_tokenizer(const Checkpoint& model) {
  if (!has_side_file(model.folder(), "tokenizer.json")) return std::nullopt;
  return Tokenizer(model.folder());
}

/// Extends a window to `length` tokens, past any end token.
class WindowTask final : public Task {
 public:
  WindowTask(Window& window, size_t length, Sampler& sampler)
      : opening_(window), window_(window), length_(length), sampler_(sampler) {}

  std::span<const Token> prompt() const override { return opening_; }
  bool reads_prompt() const override { return false; }
  bool generates() const override { return window_.size() < length_; }

  std::optional<Token> choose(std::span<float> logits) override {
    window_.push_back(sampler_.choose(logits));
    return generates() ? std::optional(window_.back()) : std::nullopt;
  }

 private:
  Window opening_;
  Window& window_;
  size_t length_;
  Sampler& sampler_;
};

void extend(std::span<Window> windows, size_t length, Decoder& decoder, Engine& engine, Sampler& sampler,
            Progress& progress) {
  std::deque<WindowTask> tasks;
  std::deque<Slot> slots;
  std::vector<Slot*> batch;
  for (Window& window : windows) {
    batch.push_back(&slots.emplace_back(decoder));
    batch.back()->start(tasks.emplace_back(window, length, sampler));
  }
  while (!std::ranges::all_of(slots, &Slot::is_done)) {
    engine.step(batch);
    for (const Slot& slot : slots) slot.rethrow_failure();
    progress.advance(slots.size());
  }
}

}  // namespace

void require_sampling(const Weights& weights) {
  const Checkpoint& model = weights.checkpoint();
  if (!has_head(describe_model(model), weights)) {
    throw Error(model.path().string(), "it has no head, so it cannot write its own calibration text",
                "add --calibration FILE");
  }
  find_tokenizer(model);
}

std::vector<Window> sample_text(const Weights& weights, size_t tokens, uint64_t seed, Reporter& reporter) {
  require_sampling(weights);
  Decoder decoder(weights);
  const std::optional<Tokenizer> tokenizer = find_tokenizer(weights.checkpoint());
  const size_t vocabulary =
      std::min(decoder.vocabulary_size(), tokenizer ? tokenizer->vocabulary_size() : SIZE_MAX);
  const size_t length = std::min({kWindowTokens, decoder.context(), tokens});

  // Each window opens with a random token, which sends it off in a direction of its own.
  std::vector<Window> windows(ceil_div(tokens, length), tokenizer ? tokenizer->prefix() : Window{});
  std::mt19937_64 random(seed);
  for (Window& window : windows) window.push_back(static_cast<Token>(random() % vocabulary));

  Engine engine(decoder, vocabulary, {decoder.batch_tokens(), decoder.batch_tokens()});
  Sampler sampler({.temperature = 1, .seed = seed}, decoder.runtime().isa);
  Progress progress(reporter, "sampling calibration text", windows.size() * length);
  for (size_t first = 0; first < windows.size(); first += kWindowsAtOnce) {
    extend(std::span(windows).subspan(first, std::min(kWindowsAtOnce, windows.size() - first)), length,
           decoder, engine, sampler, progress);
  }
  windows.back().resize(tokens - (windows.size() - 1) * length);
  return windows;
}

}  // namespace bitfold
