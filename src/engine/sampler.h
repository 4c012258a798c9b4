#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "backends/cpu/kernels/vector_kernels.h"
#include "backends/draw.h"
#include "text/token.h"

namespace bitfold {

/// The filters apply in this order, as in transformers.
struct Sampling {
  static constexpr double kMaxTemperature = 100;

  float temperature = 0;  ///< 0 always takes the most likely token
  size_t top_k = 0;       ///< 0 keeps all
  float top_p = 1;
  float min_p = 0;
  float typical_p = 1;
  float epsilon_cutoff = 0;
  float eta_cutoff = 0;
  uint64_t seed = 0;

  /// How many of the most likely tokens can affect the choice. 0: all of them.
  size_t top_logits() const { return temperature == 0 ? 1 : top_k; }
};

class Sampler {
 public:
  Sampler(const Sampling& sampling, Isa isa);

  /// Overwrites `logits`.
  Token choose(std::span<float> logits);
  /// The same choice for a back end to make, unless it lacks one of the filters.
  std::optional<Draw> next_draw();

 private:
  struct Candidate {
    float weight;
    Token token;
  };

  /// Makes candidates of the tokens that weigh at least `floor`, in the order of their ids.
  void gather(std::span<const float> weights, float floor);
  void keep_top_p(double total);
  void keep_typical();
  /// Keeps as few candidates as reach `weight` together, and at least one.
  void keep_first(double weight);
  /// Drops the candidates that weigh less than `floor`, but never the likeliest.
  void keep_above(double floor);
  double total_weight() const;
  double entropy() const;
  double uniform();
  Token draw();
  /// From all tokens, with no list of them.
  Token draw(std::span<const float> weights, double total);

  Sampling sampling_;
  Isa isa_;
  const VectorKernels& kernels_;
  std::mt19937_64 random_;
  std::vector<Candidate> candidates_;
};

}  // namespace bitfold
