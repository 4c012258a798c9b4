// SparseGPT (Frantar and Alistarh, 2023): prune from left to right, and let the weights that are still free
// make up for each loss.
//
// The paper ranks a group's weights one by one. With only two to remove, we can afford to try every pair,
// and to let all of the group's other weights adapt to it. Rounding errors are fed forward like the rest.
#pragma once

#include <string>
#include <vector>

#include "formats/encoder.h"
#include "formats/hessian.h"
#include "formats/slidesparse/settings.h"

namespace bitfold::slidesparse {

class SparseGpt {
 public:
  /// Enough rows to repay a pass over the Hessian's factor.
  static constexpr size_t kRowsAtOnce = 48;

  SparseGpt(Settings settings, const InputStatistics& statistics, Runtime& runtime);

  const std::vector<std::string>& notes() const { return factor_.notes; }

  /// Takes rows in units of their scale, and leaves codes. It is called from several threads at once.
  void prune(Floats rows) const;

 private:
  void prune_block(size_t first_column, Floats block, Floats errors) const;
  void round(std::span<float> values) const;

  Settings settings_;
  Runtime& runtime_;
  HessianFactor factor_;
};

}  // namespace bitfold::slidesparse
