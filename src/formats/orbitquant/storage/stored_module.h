#pragma once

#include "formats/orbitquant/storage/bases.h"
#include "formats/orbitquant/storage/packed_module.h"
#include "weights/coded_matrix.h"

namespace bitfold::orbitquant {

/// A packed module in an open checkpoint, whose tensors have been checked against it.
struct StoredModule {
  PackedModule layout;
  const Tensor* codes;
  const Tensor* scales;

  /// It borrows this module.
  CodedMatrix matrix(const Config& config, const Bases& bases) const;
};

}  // namespace bitfold::orbitquant
