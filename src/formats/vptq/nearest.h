// Finds the centroids nearest to a vector. A small codebook is scanned whole. A large one is cut into cells
// of neighbours, and only the cells whose centres are nearest are scanned: about 1% of 65536 centroids.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/runtime.h"
#include "base/matrix.h"
#include "formats/vptq/search_kernels.h"

namespace bitfold::vptq {

struct Match {
  uint32_t index;
  /// Squared, and good to about 1%.
  float distance;
};

class Nearest {
 public:
  static constexpr size_t kMaxMatches = 24;

  /// Copies the centroids, which are the rows.
  Nearest(ConstFloats centroids, Runtime& runtime);

  /// Fills `matches`, from the nearest on. Those that are left over name centroid 0, at no finite distance.
  void find(const float* query, std::span<Match> matches) const;

  Match find(const float* query) const {
    Match match{};
    find(query, {&match, 1});
    return match;
  }

 private:
  void fill_panels(ConstFloats centroids, std::span<const std::vector<uint32_t>> cells);

  const VptqSearchKernels* kernels_;
  /// Of the cells. Null if there is only one.
  std::unique_ptr<Nearest> centres_;
  std::vector<PanelRun> cells_;
  Buffer<float> values_;
  Panels panels_{};
  /// The centroid in each slot.
  std::vector<uint32_t> indices_;
};

}  // namespace bitfold::vptq
