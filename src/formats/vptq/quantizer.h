// Quantizes one matrix to minimise tr(ΔW H ΔWᵀ).
//
// Feedback changes what each column is asked to hold, so the codebooks are trained on the weights, and then
// refitted to what a sweep really rounded. The last sweep sees codebooks, scales and offsets as they are
// stored, so their own rounding is fed back too.
#pragma once

#include <string>
#include <vector>

#include "formats/encoder.h"
#include "formats/vptq/codebooks.h"
#include "formats/vptq/layout.h"

namespace bitfold::vptq {

/// Of each input's own energy.
constexpr float kDamping = 0.02F;
/// How many centroids the last sweep tries for each vector.
constexpr size_t kFinalBeam = 16;

struct QuantizedBand : Band {
  Codebooks codebooks;
  /// By vector row, and then by column of the band.
  std::vector<Choice> choices;
};

/// Columns are in the order of the sweep, whether or not the layout stores a permutation.
struct QuantizedMatrix {
  /// The original column at each position.
  std::vector<uint32_t> order;
  std::vector<float> scales;
  std::vector<float> offsets;
  std::vector<QuantizedBand> bands;
  ModuleOutcome outcome;

  void decode(Floats weights, ThreadPool& pool) const;
};

/// `weights` are finite. `dtype` is the type in which floats will be stored.
QuantizedMatrix quantize(ConstFloats weights, const InputStatistics& statistics, const Layout& layout,
                         DType dtype, uint64_t seed, Runtime& runtime);

}  // namespace bitfold::vptq
