#include "jobs/compare/compare_layers.h"

#include <algorithm>
#include <cmath>

#include "bitfold/error.h"
#include "model/describe.h"
#include "model/embedding.h"
#include "model/single_layer.h"
#include "quantize/streams.h"

namespace bitfold {
namespace {

double squared_distance(std::span<const float> left, std::span<const float> right) {
  double sum = 0;
  for (size_t i = 0; i < left.size(); ++i) sum += std::pow(left[i] - right[i], 2);
  return sum;
}

}  // namespace

LayerProbe::LayerProbe(const Weights& source, std::span<const Token> text)
    : spec_(describe_model(source.checkpoint())) {
  text = text.first(std::min(kTokens, text.size()));
  Embedding(spec_, source).look_up(text, 0, states_.emplace_back(text.size(), spec_.state_width()));
  for (size_t layer = 0; layer < spec_.layers.size(); ++layer)
    states_.push_back(output_of(layer, spec_, source));
}

std::vector<double> LayerProbe::errors(const Weights& compressed, Reporter& reporter) const {
  const ModelSpec spec = describe_model(compressed.checkpoint());
  if (spec.layers.size() != spec_.layers.size() || spec.hidden != spec_.hidden ||
      spec.carried != spec_.carried)
    throw Error(compressed.checkpoint().path().string(), "its layers are not the source's",
                "give a model that was made from the source");
  std::vector<double> errors(spec_.layers.size());
  Progress progress(reporter, "probing layers", errors.size());
  for (size_t layer = 0; layer < errors.size(); ++layer) {
    const Matrix output = output_of(layer, spec, compressed);
    // Token by token, since a few have states a hundred times as long as the rest.
    double sum = 0;
    for (size_t token = 0; token < output.rows(); ++token) {
      const std::span<const float> expected = states_[layer + 1].row(token).first(spec_.hidden);
      const double added = squared_distance(expected, states_[layer].row(token));
      if (added > 0) sum += squared_distance(expected, output.row(token)) / added;
    }
    errors[layer] = std::sqrt(sum / static_cast<double>(output.rows()));
    progress.advance();
  }
  return errors;
}

Matrix LayerProbe::output_of(size_t layer, const ModelSpec& spec, const Weights& weights) const {
  Matrix state = copy_of(states_[layer].view());
  SingleLayer(spec, spec.layers[layer], weights).apply(state);
  return state;
}

}  // namespace bitfold
