// Rotated modules. Weight rows and tokens get the same rotation, which cancels in their dot product. Each is
// then kept as its length, and an index into the codebook for each coordinate of its direction.
#pragma once

#include "formats/orbitquant/quantizer.h"
#include "formats/orbitquant/storage/bases.h"
#include "formats/orbitquant/storage/stored_module.h"
#include "formats/reader.h"

namespace bitfold::orbitquant {

class RowEncoder {
 public:
  RowEncoder(const PackedModule& module, const Config& config, const Bases& bases, Isa isa);

  /// Returns the row's length, which is not finite if a weight is not.
  float encode(std::span<const float> row, std::span<uint8_t> indices) const;

 private:
  const OrbitKernels& kernels_;
  std::shared_ptr<const Rotation> rotation_;
  Quantizer quantizer_;
  float epsilon_;
};

/// In the original basis.
void decode_rotated(const StoredModule& module, const Bases& bases, size_t first_row, Floats rows);

struct RotatedProjection {
  const StoredModule& module;
  const std::vector<float>& bias;
};

/// How a checkpoint's tokens are rounded in this run.
struct Activations {
  size_t bits;  ///< a width, or `kUnroundedBits`
  float epsilon;
};

LinearPtr exact_rotated_linear(const RotatedProjection& projection, Activations activations,
                               const Bases& bases, Runtime& runtime);

/// The projections share an input, of at most `kMaxIntegerWidth` values.
LinearPtr integer_rotated_linear(std::span<const RotatedProjection> projections, Activations activations,
                                 const Bases& bases, Runtime& runtime);

}  // namespace bitfold::orbitquant
