// SparseGPT (Frantar and Alistarh, 2023): prune group by group, and let the weights that are still free
// make up for each loss.
//
// The paper ranks a group's weights one by one. With only two to remove, we can afford to try every pair,
// and to let all of the group's other weights adapt to it. Rounding errors are fed forward like the rest.
#pragma once

#include <string>
#include <vector>

#include "formats/encoder.h"
#include "formats/slidesparse/settings.h"
#include "quantize/error_feedback.h"

namespace bitfold::slidesparse {

class SparseGpt {
 public:
  SparseGpt(const Settings& settings, const InputStatistics& statistics, Runtime& runtime);

  const std::vector<std::string>& notes() const { return feedback_.notes(); }

  /// Takes rows in units of their scale, and leaves codes. It is called from several threads at once.
  void prune(Floats rows) const;

 private:
  Settings settings_;
  ErrorFeedback feedback_;
};

}  // namespace bitfold::slidesparse
