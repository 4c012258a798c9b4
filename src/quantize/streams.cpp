#include "quantize/streams.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "backends/cpu/linear_algebra.h"
#include "backends/cpu/sublayers/norm.h"
#include "model/head.h"
#include "model/single_layer.h"

namespace bitfold {
namespace {

/// From the last layer's states to what is compared.
class Finisher {
 public:
  Finisher(const ModelSpec& spec, const Weights& weights, bool gives_logits)
      : spec_(spec),
        norm_(optional_norm(spec.final_norm, weights, weights.runtime().isa)),
        head_(gives_logits ? load_head(spec, weights, Embedding(spec, weights)) : nullptr) {}

  void apply(ConstFloats states, Matrix& outputs) const {
    Matrix normed = copy_of(hidden_of(spec_, states));
    for (size_t row = 0; norm_ && row < states.rows; ++row) norm_->apply(normed.row(row));
    if (!head_) {
      outputs = std::move(normed);
      return;
    }
    outputs.reshape(states.rows, head_->out_features());
    head_->apply(normed, outputs);
  }

 private:
  const ModelSpec& spec_;
  std::optional<Norm> norm_;
  LinearPtr head_;
};

}  // namespace

size_t count_tokens(std::span<const Window> text) {
  size_t tokens = 0;
  for (const Window& window : text) tokens += window.size();
  return tokens;
}

std::vector<Window> sample_of(std::span<const Window> text, size_t tokens, size_t length) {
  std::vector<Window> sample;
  for (const Window& window : text) {
    if (tokens == 0) break;
    sample.emplace_back(window).resize(std::min({window.size(), length, tokens}));
    tokens -= sample.back().size();
  }
  return sample;
}

Streams embed(const ModelSpec& spec, const Weights& weights, std::span<const Window> text) {
  const Embedding embedding(spec, weights);
  Streams streams;
  for (const Window& window : text)
    embedding.look_up(window, 0, streams.emplace_back(window.size(), spec.state_width()));
  return streams;
}

Matrix joined(const ModelSpec& spec, const Streams& streams) {
  size_t rows = 0;
  for (const Matrix& stream : streams) rows += stream.rows();
  Matrix all(rows, spec.hidden);
  float* next = all.values().data();
  for (const Matrix& stream : streams) {
    for (size_t row = 0; row < stream.rows(); ++row)
      next = std::copy_n(stream.row(row).data(), spec.hidden, next);
  }
  return all;
}

Matrix copy_of(ConstFloats values) {
  Matrix copy(values.rows, values.columns);
  for (size_t row = 0; row < values.rows; ++row) std::ranges::copy(values.row(row), copy.row(row).begin());
  return copy;
}

Matrix copy_of(ConstFloats values, ThreadPool& pool) {
  Matrix copy(values.rows, values.columns);
  for_each_row(values.rows, pool,
               [&](size_t row) { std::ranges::copy(values.row(row), copy.row(row).begin()); });
  return copy;
}

Streams copy_of(const Streams& streams) {
  Streams copies;
  for (const Matrix& stream : streams) copies.push_back(copy_of(stream.view()));
  return copies;
}

void advance(const ModelSpec& spec, const LayerSpec& sublayers, const Weights& weights, Streams& streams) {
  SingleLayer layer(spec, sublayers, weights);
  for (Matrix& stream : streams) layer.apply(stream);
}

void release_pages(const Weights& weights) {
  std::set<const MappedFile*> files;
  for (const Tensor& tensor : weights.checkpoint().tensors()) files.insert(tensor.file.get());
  for (const MappedFile* file : files) file->release(file->bytes());
}

std::vector<TokenScore> divergences(const Ending& reference, std::span<const Ending> others) {
  constexpr size_t kTokensOfLogits = 128;
  Runtime& runtime = reference.weights.runtime();
  // The reference decides: a GGUF has a head even if its source had none.
  const bool are_logits = has_head(reference.spec, reference.weights);
  std::map<const Weights*, Finisher> finishers;
  const auto finisher_of = [&](const Ending& ending) -> const Finisher& {
    return finishers.try_emplace(&ending.weights, ending.spec, ending.weights, are_logits).first->second;
  };

  std::vector<TokenScore> totals(others.size());
  size_t tokens = 0;
  Matrix expected;
  Matrix actual;
  for (size_t window = 0; window < reference.streams.size(); ++window) {
    for (size_t first = 0; first < reference.streams[window].rows(); first += kTokensOfLogits) {
      std::vector<TokenScore> scores(std::min(kTokensOfLogits, reference.streams[window].rows() - first));
      const auto finish = [&](const Ending& ending, Matrix& outputs) {
        finisher_of(ending).apply(ending.streams[window].view().slice_rows(first, scores.size()), outputs);
      };
      finish(reference, expected);
      for (size_t other = 0; other < others.size(); ++other) {
        finish(others[other], actual);
        runtime.pool.for_each(scores.size(), [&](size_t i) {
          scores[i] = are_logits ? score_token(actual.row(i), expected.row(i), 0, vector_kernels(runtime.isa))
                                 : score_state(actual.row(i), expected.row(i));
        });
        for (const TokenScore& score : scores) totals[other] += score;
      }
      tokens += scores.size();
    }
  }
  for (TokenScore& total : totals)
    total = {.kl = std::max(total.kl, 0.0) / static_cast<double>(tokens),
             .agreement = total.agreement / static_cast<double>(tokens)};
  return totals;
}

void TappedLinear::apply(ConstFloats x, Floats y) const {
  if (inner_) inner_->apply(x, y);
  for (size_t row = 0; !inner_ && row < y.rows; ++row) std::ranges::fill(y.row(row), 0);
  tap_(x, y);
}

}  // namespace bitfold
