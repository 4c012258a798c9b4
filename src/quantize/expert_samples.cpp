#include "quantize/expert_samples.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/linear_algebra.h"

namespace bitfold {
namespace {

void borrow(ExpertSample& sample, size_t expert, size_t wanted, const Routes& routes, size_t chosen) {
  constexpr float kBorrowedShare = 0.5F;
  std::vector<std::pair<float, uint32_t>> shortfalls;
  for (uint32_t token = 0; token < routes.scores.rows(); ++token) {
    if (std::ranges::binary_search(sample.tokens, token)) continue;
    const std::span<const float> scores = routes.scores.row(token);
    const float shortfall = scores[routes.choices[(token + 1) * chosen - 1].expert] - scores[expert];
    shortfalls.emplace_back(std::isnan(shortfall) ? INFINITY : shortfall, token);
  }
  std::ranges::sort(shortfalls);
  const float usual = sample.tokens.empty() ? 1
                                            : std::reduce(sample.weights.begin(), sample.weights.end()) /
                                                  static_cast<float>(sample.tokens.size());
  for (const auto& [shortfall, token] : std::span(shortfalls).first(wanted - sample.tokens.size())) {
    sample.tokens.push_back(token);
    sample.weights.push_back(kBorrowedShare * usual);
  }
}

void normalize(std::vector<float>& weights) {
  const double squares = std::inner_product(weights.begin(), weights.end(), weights.begin(), 0.0);
  const auto factor = static_cast<float>(std::sqrt(static_cast<double>(weights.size()) / squares));
  for (float& weight : weights) weight = squares > 0 ? weight * factor : 1;
}

}  // namespace

Matrix ExpertSample::gather(ConstFloats all, ThreadPool& pool) const {
  Matrix rows(tokens.size(), all.columns);
  for_each_row(tokens.size(), pool,
               [&](size_t i) { std::ranges::copy(all.row(tokens[i]), rows.row(i).begin()); });
  return rows;
}

void ExpertSample::weigh(Floats rows, ThreadPool& pool) const {
  for_each_row(rows.rows, pool, [&](size_t i) {
    for (float& value : rows.row(i)) value *= weights[i];
  });
}

std::vector<ExpertSample> sample_experts(const SublayerSpec& sublayer, const LayerWeights& weights,
                                         ConstFloats hidden, Runtime& runtime) {
  const MixtureSpec& mixture = *sublayer.mixture;
  Routes routes;
  Router(sublayer, weights, runtime).route(hidden, routes);
  std::vector<ExpertSample> samples(mixture.experts.size());
  for (size_t i = 0; i < routes.choices.size(); ++i) {
    ExpertSample& sample = samples[routes.choices[i].expert];
    sample.tokens.push_back(static_cast<uint32_t>(i / mixture.chosen));
    sample.weights.push_back(std::abs(routes.choices[i].weight));
  }
  const size_t wanted =
      std::min(hidden.rows, std::max(hidden.columns, mixture.experts.front().output.in_features));
  runtime.pool.for_each(samples.size(), [&](size_t expert) {
    ExpertSample& sample = samples[expert];
    sample.is_seldom = 8 * sample.tokens.size() * samples.size() < routes.choices.size();
    if (sample.tokens.size() < wanted) borrow(sample, expert, wanted, routes, mixture.chosen);
    normalize(sample.weights);
  });
  if (!sublayer.dense) return samples;
  ExpertSample all{std::vector<uint32_t>(hidden.rows), std::vector<float>(hidden.rows, 1)};
  std::iota(all.tokens.begin(), all.tokens.end(), 0);
  samples.insert(samples.begin(), std::move(all));
  return samples;
}

Floats activated(const PathSpec& mlp, Floats projected, const LayerWeights& weights, Runtime& runtime) {
  Batch unused;
  return make_body(std::get<MlpSpec>(mlp.body), {0, weights, runtime})->apply(projected, 0, unused);
}

}  // namespace bitfold
