#include "quantize/sampled_text.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <random>

#include <fmt/core.h>

#include "backends/cpu/kernels/vector_kernels.h"
#include "backends/cpu/products/exact_linear.h"
#include "base/arithmetic.h"
#include "containers/container.h"
#include "containers/modules.h"
#include "engine/engine.h"
#include "engine/sampler.h"
#include "model/describe.h"
#include "quantize/borrowed_weights.h"
#include "quantize/openings.h"
#include "quantize/streams.h"
#include "text/tokenizer.h"
#include "weights/codes.h"
#include "weights/decode.h"

namespace bitfold {
namespace {

// For a given budget, variety is worth more than length.
constexpr size_t kWindowTokens = 256;
// Sampling many windows at once makes it compute-bound, like prefill. Experts each see only a few of them.
constexpr size_t kWindowsAtOnce = 32;
constexpr size_t kWindowsAtOnceInMixture = 128;

std::optional<Tokenizer> find_tokenizer(const Checkpoint& model) {
  if (!has_side_file(model.folder(), "tokenizer.json")) return std::nullopt;
  return Tokenizer(model.folder());
}

size_t window_length(const Checkpoint& model, size_t tokens) {
  return std::min({kWindowTokens, describe_model(model).context, tokens});
}

/// Rows of int8 write text several times as fast as floats, and it is as good to calibrate on.
CodedMatrix in_eight_bits(const CodedMatrix& dense, const Weights& weights) {
  if (dense.only_term<FloatTerm>() == nullptr) return dense;
  Runtime& runtime = weights.runtime();
  const size_t columns = dense.columns();
  const auto codes = std::make_shared<std::vector<uint8_t>>(dense.rows * columns);
  std::vector<float> scales(dense.rows);
  runtime.pool.for_each_run(dense.rows, kDecodedRowsPerTask, [&](size_t first, size_t count) {
    Matrix rows(count, columns);
    decode_rows(dense, first, rows);
    for (size_t row = 0; row < count; ++row) {
      const Magnitudes magnitudes = vector_kernels(runtime.isa).magnitudes(rows.row(row));
      if (!std::isfinite(magnitudes.total)) {
        throw Error(weights.checkpoint().path().string(),
                    fmt::format("{} has a NaN or an infinity in row {}", dense.name, first + row),
                    "download or save the model again");
      }
      const float scale = scales[first + row] =
          std::max(magnitudes.largest / 127, std::numeric_limits<float>::min());
      for (float& weight : rows.row(row)) weight /= scale;
    }
    narrow_to_codes(DType::I8, rows.values(),
                    std::as_writable_bytes(std::span(*codes)).data() + first * columns);
  });
  flip_top_bits(*codes);
  const auto read = [codes](size_t row, std::span<uint8_t> target) {
    std::copy_n(&(*codes)[row * target.size()], target.size(), target.begin());
  };
  return {.name = dense.name,
          .rows = dense.rows,
          .input = {columns},
          .terms = {{columns, TableTerm{int8_codebook(), read}}},
          .scales = std::move(scales),
          .bias = dense.bias};
}

/// Reads an expert's weights for each batch, and lets them go.
class StreamedLinear final : public Linear {
 public:
  StreamedLinear(const CodedMatrix& matrix, std::function<void()> release, Runtime& runtime)
      : Linear(matrix.columns(), matrix.rows),
        linear_(undecoded_linear(matrix, runtime)),
        release_(std::move(release)) {}

  void apply(ConstFloats x, Floats y) const override {
    linear_->apply(x, y);
    release_();
  }

 private:
  LinearPtr linear_;
  std::function<void()> release_;
};

/// It holds no copy of what a step reads only a part of: experts, and the layers' own embeddings.
class HastenedWeights final : public BorrowedWeights {
 public:
  using BorrowedWeights::BorrowedWeights;

  CodedMatrix projection(const LinearSpec::Part& part, const LinearSpec& spec) const override {
    return in_eight_bits(BorrowedWeights::projection(part, spec), *this);
  }
  CodedMatrix table(const std::string& module, size_t columns) const override {
    const CodedMatrix stored = BorrowedWeights::table(module, columns);
    return spec_.layer_embeddings && module == spec_.layer_embeddings->table ? stored
                                                                             : in_eight_bits(stored, *this);
  }
  LinearPtr linear(const LinearSpec& spec) const override {
    if (names_expert(spec.parts.front().module)) return streamed(spec);
    LinearPtr linear = linear_of_projections(spec);
    release_pages(*this);
    return linear;
  }

 private:
  LinearPtr streamed(const LinearSpec& spec) const {
    std::vector<LinearPtr> parts;
    for (const LinearSpec::Part& part : spec.parts) {
      const auto release = [stored = checkpoint().at(part.module + ".weight")] { stored.release(); };
      parts.push_back(
          std::make_unique<StreamedLinear>(BorrowedWeights::projection(part, spec), release, runtime()));
    }
    return side_by_side(std::move(parts));
  }

  ModelSpec spec_ = describe_model(checkpoint());
};

/// Extends a window to `length` tokens, past any end token.
class WindowTask final : public Task {
 public:
  WindowTask(Window& window, size_t length, Sampler& sampler)
      : opening_(window), window_(window), length_(length), sampler_(sampler) {}

  std::span<const Token> prompt() const override { return opening_; }
  bool reads_prompt() const override { return false; }
  bool generates() const override { return window_.size() < length_; }

  Token choose(std::span<float> logits) override { return sampler_.choose(logits); }
  std::optional<Draw> next_draw() override { return sampler_.next_draw(); }
  bool accept(Token token) override {
    window_.push_back(token);
    return generates();
  }

 private:
  Window opening_;
  Window& window_;
  size_t length_;
  Sampler& sampler_;
};

void extend(std::span<Window> windows, size_t length, Engine& engine, Sampler& sampler, Progress& progress) {
  std::deque<WindowTask> tasks;
  std::deque<Slot> slots;
  std::vector<Slot*> batch;
  for (Window& window : windows)
    batch.push_back(&slots.emplace_back(tasks.emplace_back(window, length, sampler)));
  while (!std::ranges::all_of(slots, &Slot::is_done)) {
    engine.step(batch);
    for (const Slot& slot : slots) slot.rethrow_failure();
    progress.advance(slots.size());
  }
}

}  // namespace

std::vector<Window> openings_of(const Checkpoint& model, size_t tokens) {
  const std::optional<Tokenizer> tokenizer = find_tokenizer(model);
  const size_t count = ceil_div(tokens, window_length(model, tokens));
  return tokenizer ? varied_openings(*tokenizer, count) : std::vector<Window>(count);
}

std::vector<Window> sample_text(const Weights& weights, size_t tokens, uint64_t seed, Reporter& reporter,
                                Communicator& ranks) {
  Decoder decoder{HastenedWeights(weights)};
  const std::optional<Tokenizer> tokenizer = find_tokenizer(weights.checkpoint());
  const size_t vocabulary =
      std::min(decoder.vocabulary_size(), tokenizer ? tokenizer->vocabulary_size() : SIZE_MAX);
  const size_t length = window_length(weights.checkpoint(), tokens);

  std::vector<Window> windows = openings_of(weights.checkpoint(), tokens);
  std::mt19937_64 random(seed);
  for (Window& window : windows) {
    std::erase_if(window, [&](Token token) { return static_cast<size_t>(token) >= vocabulary; });
    window.resize(std::min(window.size(), length / 2));
    if (window.empty()) window.push_back(static_cast<Token>(random() % vocabulary));
  }

  const size_t at_once = has_fused_experts(weights.checkpoint()) ? kWindowsAtOnceInMixture : kWindowsAtOnce;
  Engine engine(decoder, {.vocabulary_size = vocabulary});
  Progress progress(reporter, "sampling calibration text", windows.size() * length / ranks.size());
  for (size_t first = 0; first < windows.size(); first += at_once) {
    if (!ranks.owns(first / at_once)) continue;
    Sampler sampler({.temperature = 1, .seed = seed ^ (first << 32)}, decoder.runtime().isa);
    extend(std::span(windows).subspan(first, std::min(at_once, windows.size() - first)), length, engine,
           sampler, progress);
  }
  for (size_t i = 0; i < windows.size(); ++i) ranks.share(windows[i], ranks.owner_of(i / at_once));
  windows.back().resize(tokens - (windows.size() - 1) * length);
  return windows;
}

}  // namespace bitfold
