#include "engine/sampler.h"

#include <algorithm>
#include <cmath>

#include "bitfold/error.h"

namespace bitfold {
namespace {

// A million tokens this unlikely, relative to the best, would together be drawn once in a million times.
constexpr float kNegligibleWeight = 1e-12F;

// Ties go to the lower id, so that the choice does not depend on the sorting algorithm.
constexpr auto kLikelierFirst = [](const auto& a, const auto& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
};

}  // namespace

Sampler::Sampler(const Sampling& sampling, Isa isa)
    : sampling_(sampling), kernels_(vector_kernels(isa)), random_(sampling.seed) {}

Token Sampler::choose(std::span<float> logits) {
  const float best = kernels_.largest(logits);
  if (!std::isfinite(best)) {
    throw Error("the model's head", "its logits are NaN or infinite", "download or save the model again");
  }
  const float sharpness = 1 / sampling_.temperature;
  if (std::isinf(sharpness)) return static_cast<Token>(std::ranges::find(logits, best) - logits.begin());

  kernels_.exponentials(logits, best, sharpness, logits.data());
  candidates_.clear();
  for (size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] >= kNegligibleWeight) candidates_.push_back({logits[token], static_cast<Token>(token)});
  }
  keep_top_k();
  keep_top_p();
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

void Sampler::keep_top_k() {
  if (sampling_.top_k == 0 || sampling_.top_k >= candidates_.size()) return;
  std::ranges::partial_sort(candidates_, candidates_.begin() + static_cast<ptrdiff_t>(sampling_.top_k),
                            kLikelierFirst);
  candidates_.resize(sampling_.top_k);
}

void Sampler::keep_top_p() {
  if (sampling_.top_p >= 1) return;
  const double total = total_weight();
  // Candidates below this together weigh less than what is to be dropped, so they need no sorting.
  keep_above(total * (1 - sampling_.top_p) / static_cast<double>(candidates_.size()));
  std::ranges::sort(candidates_, kLikelierFirst);
  keep_first(total * sampling_.top_p);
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

Token Sampler::draw() {
  // Not uniform_real_distribution, whose algorithm differs between standard libraries.
  double remaining = static_cast<double>(random_() >> 11) * 0x1p-53 * total_weight();
  for (const Candidate& candidate : candidates_) {
    remaining -= candidate.weight;
    if (remaining < 0) return candidate.token;
  }
  return candidates_.back().token;
}

}  // namespace bitfold
