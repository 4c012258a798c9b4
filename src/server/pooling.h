#pragma once

#include <vector>

#include "base/json/json_view.h"
#include "base/matrix.h"

namespace bitfold::server {

/// How the hidden states of a text's tokens become one vector.
struct Pooling {
  enum class Mode { First, Last, Max, Mean, MeanOverRoot, WeightedMean };

  /// From the config of sentence-transformers' module of that name.
  static Pooling read(const JsonView& config);

  /// The vector is one part for each.
  std::vector<Mode> modes{Mode::Last};
  bool includes_prompt = true;
};

/// Pools one text, whose states arrive in order.
class Pooler {
 public:
  /// Passes over the first `skipped` states.
  Pooler(std::vector<Pooling::Mode> modes, size_t width, size_t skipped)
      : modes_(std::move(modes)), pooled_(modes_.size() * width), skipped_(skipped) {}

  void add(ConstFloats hidden);
  std::vector<float> result() const;

 private:
  std::vector<Pooling::Mode> modes_;
  std::vector<double> pooled_;
  size_t skipped_;
  size_t seen_ = 0;
};

}  // namespace bitfold::server
