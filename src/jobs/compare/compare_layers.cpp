#include "jobs/compare/compare_layers.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "model/block.h"
#include "model/embedding.h"

namespace bitfold {
namespace {

double squared_distance(std::span<const float> left, std::span<const float> right) {
  double sum = 0;
  for (size_t i = 0; i < left.size(); ++i) sum += std::pow(left[i] - right[i], 2);
  return sum;
}

}  // namespace

LayerProbe::LayerProbe(const Weights& source, std::span<const Token> text) : config_(source.checkpoint()) {
  text = text.first(std::min(kTokens, text.size()));
  Embedding(source.checkpoint(), config_).look_up(text, states_.emplace_back(text.size(), config_.hidden));
  for (size_t layer = 0; layer < config_.layers; ++layer) states_.push_back(output_of(layer, source));
}

std::vector<double> LayerProbe::errors(const Weights& compressed, Reporter& reporter) const {
  std::vector<double> errors(config_.layers);
  Progress progress(reporter, "probing layers", errors.size());
  for (size_t layer = 0; layer < errors.size(); ++layer) {
    const Matrix output = output_of(layer, compressed);
    // Token by token, since a few have states a hundred times as long as the rest.
    double sum = 0;
    for (size_t token = 0; token < output.rows(); ++token) {
      const std::span<const float> expected = states_[layer + 1].row(token);
      const double added = squared_distance(expected, states_[layer].row(token));
      if (added > 0) sum += squared_distance(expected, output.row(token)) / added;
    }
    errors[layer] = std::sqrt(sum / static_cast<double>(output.rows()));
    progress.advance();
  }
  return errors;
}

Matrix LayerProbe::output_of(size_t layer, const Weights& weights) const {
  Matrix state(states_[layer].rows(), config_.hidden);
  std::ranges::copy(states_[layer].values(), state.values().begin());
  Sequence sequence(config_, weights.runtime());
  Batch batch;
  batch.assign(std::array{Segment{&sequence, state.rows()}}, config_);
  Block(config_, layer, weights).apply(state, batch);
  return state;
}

}  // namespace bitfold
