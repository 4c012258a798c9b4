#pragma once

namespace bitfold {

/// How an instruction set multiplies bytes of weights by signed bytes of activations.
enum class ByteProducts {
  /// Unsigned weights. Two neighbouring products are added in 16 bits first, and must fit them.
  Paired,
  /// Four products go straight into 32 bits.
  UnsignedWeights,
  SignedWeights,
};

}  // namespace bitfold
