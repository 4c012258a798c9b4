#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "kernels/vector_kernels.h"
#include "text/token.h"

namespace bitfold {

/// The filters apply in this order, as in transformers.
struct Sampling {
  static constexpr double kMaxTemperature = 100;

  float temperature = 0;  ///< 0 always takes the most likely token
  size_t top_k = 0;       ///< 0 keeps all
  float top_p = 1;
  float min_p = 0;
  uint64_t seed = 0;

  /// How many of the most likely tokens can affect the choice. 0: all of them.
  size_t contenders() const { return temperature == 0 ? 1 : top_k; }
};

class Sampler {
 public:
  Sampler(const Sampling& sampling, Isa isa);

  /// Overwrites `logits`.
  Token choose(std::span<float> logits);

 private:
  struct Candidate {
    float weight;
    Token token;
  };

  void keep_top_k();
  void keep_top_p();
  double total_weight() const;
  Token draw();

  Sampling sampling_;
  const VectorKernels& kernels_;
  std::mt19937_64 random_;
  std::vector<Candidate> candidates_;
};

}  // namespace bitfold
