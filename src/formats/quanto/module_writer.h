#pragma once

#include <span>
#include <vector>

#include "base/round_to_dtype.h"
#include "formats/encoder.h"
#include "formats/quanto/kernels.h"
#include "formats/quanto/layout.h"

namespace bitfold::quanto {

/// One module on its way from the source to the output. Both are seen as rows of one group each.
class ModuleWriter {
 public:
  /// Fills the codes of the groups from `first_group` on. It is called from several threads at once.
  using CodeSource = FunctionRef<void(size_t first_group, MatrixView<uint8_t> codes)>;

  ModuleWriter(const Module& module, const QType& type, DType model_dtype,
               const EncodeContext& encode_context);

  const Module& source;
  const Layout layout;
  const DType dtype;  ///< the model's
  const EncodeContext& context;
  const QuantoKernels& kernels;

  size_t groups_per_task() const { return rows_per_chunk(source) * layout.groups_per_row(); }

  /// As a model of `dtype` holds them. The result lives until this thread's next call.
  std::span<const float> read_group(size_t group) const;
  /// Upstream's grid and codes for an 8-bit row.
  AffineGrid quantize_row(size_t row, std::span<const float> weights, uint8_t* codes) const;
  /// Upstream's grid for an affine group, which spans its weights.
  AffineGrid span_group(size_t group, std::span<const float> weights) const;

  /// What is left of the grid's shift after any visit to torch's int4 kernel.
  float stored_shift(const AffineGrid& grid) const;

  void write_codes(CodeSource fill) const;
  void write_grids(std::span<const AffineGrid> grids) const;

 private:
  void round_to_model_dtype(std::span<float> weights) const;
};

}  // namespace bitfold::quanto
