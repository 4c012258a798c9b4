#include "engine/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "bitfold/error.h"
#include "model/head_screen.h"

namespace bitfold {
namespace {

// A million tokens this unlikely, relative to the best, would together be drawn once in a million times.
constexpr float kNegligibleWeight = 1e-12F;

/// So many tokens are passed over at once, by a kernel.
constexpr size_t kRunTokens = 64;

// Ties go to the lower id, so that the choice does not depend on the sorting algorithm.
constexpr auto kLikelierFirst = [](const auto& a, const auto& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
};

}  // namespace

Sampler::Sampler(const Sampling& sampling, Isa isa)
    : sampling_(sampling), isa_(isa), kernels_(vector_kernels(isa)), random_(sampling.seed) {}

Token Sampler::choose(std::span<float> logits) {
  const float best = kernels_.largest(logits);
  if (!std::isfinite(best)) {
    throw Error("the model's head", "its logits are NaN or infinite", "download or save the model again");
  }
  const float sharpness = 1 / sampling_.temperature;
  if (std::isinf(sharpness)) return static_cast<Token>(std::ranges::find(logits, best) - logits.begin());

  const Sampling& s = sampling_;
  double total = kernels_.exponentials(logits, best, sharpness, logits.data());
  if (s.top_k > 0 && s.top_k < logits.size()) {
    candidates_.clear();
    for (const size_t token : indices_of_largest(logits, s.top_k, isa_))
      candidates_.push_back({logits[token], static_cast<Token>(token)});
    gather(logits, std::ranges::min(candidates_, {}, &Candidate::weight).weight);
    std::ranges::sort(candidates_, kLikelierFirst);
    candidates_.resize(std::min(candidates_.size(), s.top_k));
    total = total_weight();
  } else if (s.top_p < 1) {
    // Tokens below this together weigh less than what is to be dropped.
    const double floor = total * (1 - s.top_p) / static_cast<double>(logits.size());
    gather(logits, std::min(static_cast<float>(floor), 1.0F));
  } else if (s.min_p > 0 || s.typical_p < 1 || s.epsilon_cutoff > 0 || s.eta_cutoff > 0) {
    gather(logits, s.min_p);
  } else {
    return draw(logits, total);
  }
  keep_top_p(total);
  if (sampling_.min_p > 0) keep_above(sampling_.min_p);  // the best weighs 1
  keep_typical();
  if (sampling_.epsilon_cutoff > 0) keep_above(sampling_.epsilon_cutoff * total_weight());
  if (const double eta = sampling_.eta_cutoff; eta > 0) {
    keep_above(std::min(eta, std::sqrt(eta) * std::exp(-entropy())) * total_weight());
  }
  return draw();
}

std::optional<Draw> Sampler::next_draw() {
  const Sampling& s = sampling_;
  const bool fits =
      s.top_k <= Draw::kMostTopK && s.typical_p >= 1 && s.epsilon_cutoff == 0 && s.eta_cutoff == 0;
  if (s.temperature > 0 && !fits) return std::nullopt;
  return Draw{s.temperature, s.top_k, s.top_p, s.min_p, random_()};
}

void Sampler::gather(std::span<const float> weights, float floor) {
  floor = std::max(floor, kNegligibleWeight);
  candidates_.clear();
  for (size_t first = 0; first < weights.size(); first += kRunTokens) {
    const std::span<const float> run = weights.subspan(first, std::min(kRunTokens, weights.size() - first));
    if (kernels_.largest(run) < floor) continue;
    // Without a branch, which would be wrong too often.
    size_t count = candidates_.size();
    candidates_.resize(count + run.size());
    for (size_t i = 0; i < run.size(); ++i) {
      candidates_[count] = {run[i], static_cast<Token>(first + i)};
      count += run[i] >= floor ? 1 : 0;
    }
    candidates_.resize(count);
  }
}

/// Weights are binned by their leading bits, so that only the bin at the edge needs sorting.
void Sampler::keep_top_p(double total) {
  if (sampling_.top_p >= 1) return;
  constexpr int kShift = 20;
  static constexpr uint32_t kLastBin = std::bit_cast<uint32_t>(1.0F) >> kShift;
  const auto bin_of = [](const Candidate& candidate) {
    return std::min(std::bit_cast<uint32_t>(candidate.weight) >> kShift, kLastBin);
  };
  std::array<double, kLastBin + 1> bins{};
  for (const Candidate& candidate : candidates_) bins[bin_of(candidate)] += candidate.weight;
  double lacking = total * sampling_.top_p;
  size_t edge = kLastBin;
  for (; edge > 0 && (bins[edge] == 0 || bins[edge] < lacking); --edge) lacking -= bins[edge];

  std::vector<Candidate> at_edge;
  std::ranges::copy_if(candidates_, std::back_inserter(at_edge),
                       [&](const Candidate& candidate) { return bin_of(candidate) == edge; });
  std::ranges::sort(at_edge, kLikelierFirst);
  for (const Candidate& last : at_edge) {
    lacking -= last.weight;
    if (lacking > 0 && &last != &at_edge.back()) continue;
    std::erase_if(candidates_, [&](const Candidate& candidate) { return kLikelierFirst(last, candidate); });
    return;
  }
}

/// A token is typical if it is about as surprising as the distribution is on average.
void Sampler::keep_typical() {
  if (sampling_.typical_p >= 1) return;
  const double total = total_weight();
  const double typical_weight = total * std::exp(-entropy());
  std::ranges::sort(candidates_, {}, [&](const Candidate& candidate) {
    const double ratio = candidate.weight / typical_weight;
    return std::pair(std::max(ratio, 1 / ratio), candidate.token);
  });
  keep_first(total * sampling_.typical_p);
}

void Sampler::keep_first(double weight) {
  size_t kept = 1;
  for (double mass = candidates_[0].weight; kept < candidates_.size() && mass < weight; ++kept) {
    mass += candidates_[kept].weight;
  }
  candidates_.resize(kept);
}

void Sampler::keep_above(double floor) {
  floor = std::min<double>(floor, std::ranges::max(candidates_, {}, &Candidate::weight).weight);
  std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.weight < floor; });
}

double Sampler::total_weight() const {
  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.weight;
  return total;
}

double Sampler::entropy() const {
  const double total = total_weight();
  double entropy = 0;
  for (const auto& [weight, token] : candidates_) entropy -= weight / total * std::log(weight / total);
  return entropy;
}

// Not uniform_real_distribution, whose algorithm differs between standard libraries.
double Sampler::uniform() { return static_cast<double>(random_() >> 11) * 0x1p-53; }

Token Sampler::draw(std::span<const float> weights, double total) {
  double remaining = uniform() * total;
  for (size_t first = 0; first < weights.size(); first += kRunTokens) {
    const std::span<const float> run = weights.subspan(first, std::min(kRunTokens, weights.size() - first));
    if (const float sum = kernels_.magnitudes(run).total; sum <= remaining) {
      remaining -= sum;
      continue;
    }
    for (size_t i = 0; i < run.size(); ++i) {
      remaining -= run[i];
      if (remaining < 0) return static_cast<Token>(first + i);
    }
  }
  return static_cast<Token>(std::ranges::max_element(weights) - weights.begin());  // rounding left a sliver
}

Token Sampler::draw() {
  double remaining = uniform() * total_weight();
  for (const Candidate& candidate : candidates_) {
    remaining -= candidate.weight;
    if (remaining < 0) return candidate.token;
  }
  return candidates_.back().token;
}

}  // namespace bitfold
