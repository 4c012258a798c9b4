// The codebooks that suit a module's shape.
#pragma once

#include <optional>
#include <vector>

#include "containers/modules.h"
#include "formats/vptq/layout.h"
#include "quantize/allocate.h"

namespace bitfold::vptq {

/// A layout, less what follows from a module's shape.
struct Setting {
  /// With no centroids, a budget of bits chooses them, and with no vector length, that too.
  Codec codec;
  size_t groups = 1;
  /// With no centroids, it follows from `codec`.
  Codec outlier_codec;
  double outlier_percent = 0;
  /// Whether to store a permutation that could be absorbed into the indices.
  bool keeps_permutation = false;
};

Setting setting_of(const Layout& layout);

/// Columns that the groups cannot share equally join the outliers.
size_t outlier_columns(const Setting& setting, size_t columns);

/// The setting's own codec, unless its codebooks would outweigh the indices or its residual codebook is the
/// larger: then the one with the widest indices of those below it.
Layout fitted_layout(const Module& module, const Setting& setting);

struct Candidate {
  Layout layout;
  Width width;
};

/// What a budget may choose from, the smallest first. Just one if the setting names its codec.
std::vector<Candidate> candidates_for(const Module& module, const Setting& setting, DType dtype);

/// Whether upstream's CUDA kernels are compiled for it. Its torch path takes any.
bool upstream_has_kernel(const Codec& codec);

}  // namespace bitfold::vptq
