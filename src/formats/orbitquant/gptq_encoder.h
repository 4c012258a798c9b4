#pragma once

#include "backends/cpu/codebook_quantizer.h"
#include "formats/encoder.h"
#include "formats/orbitquant/storage/bases.h"
#include "formats/orbitquant/storage/packed_module.h"
#include "quantize/error_feedback.h"
#include "weights/input_kernels.h"

namespace bitfold::orbitquant {

/// Error feedback in the rotated basis. What is stored as a row's norm is then whichever scale suits its
/// indices best.
class GptqEncoder {
 public:
  GptqEncoder(const PackedModule& module, const Bases& bases, const InputStatistics& statistics,
              Runtime& runtime);

  const std::vector<std::string>& notes() const { return feedback_.notes(); }

  /// A row's norm is not finite if one of its weights is not. It is called from several threads at once.
  void encode(ConstFloats rows, MatrixView<uint8_t> indices, std::span<float> norms) const;
  void decode(MatrixView<const uint8_t> indices, std::span<const float> norms, Floats rows) const;

 private:
  Matrix rotate(ConstFloats rows) const;
  Matrix rotated_hessian(ConstFloats plain) const;
  void correct_scales(ConstFloats rotated, MatrixView<const uint8_t> indices, std::span<float> norms) const;

  Runtime& runtime_;
  const InputKernels& kernels_;
  std::shared_ptr<const Transform> rotation_;
  const Codebook& codebook_;
  CodebookQuantizer quantizer_;
  Matrix hessian_;
  Matrix held_out_hessian_;
  ErrorFeedback feedback_;
};

}  // namespace bitfold::orbitquant
