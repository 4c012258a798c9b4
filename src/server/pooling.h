#pragma once

#include <vector>

#include "base/file.h"
#include "base/matrix.h"

namespace bitfold::server {

/// How the hidden states of a text's tokens become one vector.
struct Pooling {
  enum class Mode { First, Last, Max, Mean, MeanOverRoot, WeightedMean };

  static bool is_in(const fs::path& folder);
  /// From the files that sentence-transformers keeps in a checkpoint; without them, the defaults below.
  static Pooling read(const fs::path& folder);

  Mode mode = Mode::Last;
  bool normalizes = true;
};

/// Pools one text, whose states arrive in order.
class Pooler {
 public:
  /// Keeps the first `dimensions` of each state.
  Pooler(const Pooling& pooling, size_t dimensions) : pooling_(pooling), pooled_(dimensions) {}

  void add(ConstFloats hidden);
  std::vector<float> result() const;

 private:
  Pooling pooling_;
  std::vector<double> pooled_;
  size_t tokens_ = 0;
};

}  // namespace bitfold::server
