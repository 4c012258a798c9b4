// A text on its way through a model, for jobs that hold one layer at a time.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "model/score.h"
#include "model/weights.h"

namespace bitfold {

/// The states of each window.
using Streams = std::vector<Matrix>;

size_t count_tokens(std::span<const Window> text);
/// The first windows, cut to `length` each, and to `tokens` in all.
std::vector<Window> sample_of(std::span<const Window> text, size_t tokens, size_t length = SIZE_MAX);

Streams embed(const ModelSpec& spec, const Weights& weights, std::span<const Window> text);
/// The residual stream among those.
inline ConstFloats hidden_of(const ModelSpec& spec, ConstFloats states) {
  return states.slice_columns(0, spec.hidden);
}
/// That of every window, one after another.
Matrix joined(const ModelSpec& spec, const Streams& streams);
Matrix copy_of(ConstFloats values);
Matrix copy_of(ConstFloats values, ThreadPool& pool);
Streams copy_of(const Streams& streams);
/// Takes them through some sublayers.
void advance(const ModelSpec& spec, const LayerSpec& sublayers, const Weights& weights, Streams& streams);
/// Lets go of the pages of the model that have been read.
void release_pages(const Weights& weights);

/// Streams that have been through every layer, and the model that finishes them.
struct Ending {
  const ModelSpec& spec;
  const Weights& weights;
  const Streams& streams;
};

/// How far each of `others` is from `reference`, in the mean over tokens. A model with no head is
/// scored by `score_state`.
std::vector<TokenScore> divergences(const Ending& reference, std::span<const Ending> others);

/// Shows what goes into a Linear, and what comes out. Unless it `runs`, that is zeros.
class TappedLinear final : public Linear {
 public:
  using Tap = std::function<void(ConstFloats x, ConstFloats y)>;

  TappedLinear(LinearPtr inner, Tap tap, bool runs = true)
      : Linear(inner->in_features(), inner->out_features()),
        inner_(runs ? std::move(inner) : nullptr),
        tap_(std::move(tap)) {}

  void apply(ConstFloats x, Floats y) const override;

 private:
  LinearPtr inner_;
  Tap tap_;
};

}  // namespace bitfold
