#pragma once

#include <span>

#include "backends/cuda/product_kernels.h"
#include "base/arithmetic.h"

namespace bitfold::cuda {

/// Matrices of one scheme, as the rows of one matrix in device memory. They stay compressed.
class HeldWeights {
 public:
  /// Vectors come one matrix at a time.
  HeldWeights(Gpu& gpu, std::span<const device::Matrix> matrices);

  const Weights& weights() const { return weights_; }
  size_t padded_rows() const { return round_up(weights_.rows, kWarpgroupRows); }
  /// All but where they go.
  const Outputs& outputs() const { return outputs_; }

  bool is_faster_sparse(size_t tokens) const {
    return sparse() != nullptr && tokens >= fewest_sparse_tokens_;
  }
  /// The second copy of slid weights, for sparse tensor cores. Null if there is none.
  const std::byte* sparse() const { return sparse_.data(); }
  size_t slid_group() const { return slid_group_; }
  size_t slid_columns() const { return slid_columns_; }

 private:
  /// These multiply the rows' scales by whatever they divide the weights by.
  void hold_float8(DType dtype, std::span<RowTerms> terms);
  void hold_tiles(Gpu& gpu, std::span<const device::Matrix> matrices, std::span<RowTerms> terms);
  void hold_codebooks(Gpu& gpu, const device::Codebooks& codebooks, std::span<RowTerms> terms);

  /// rowwise/hold.cpp has these.
  static bool fits_rowwise(const device::Scheme& scheme);
  void hold_rowwise(Gpu& gpu, std::span<const device::Matrix> matrices, std::span<RowTerms> terms);
  void hold_rowwise_codes(Gpu& gpu, std::span<const device::Matrix> matrices, std::span<RowTerms> terms);
  void hold_rowwise_fields(Gpu& gpu, const device::Matrix& matrix);

  void hold_fields(Gpu& gpu, const device::Matrix& matrix);
  void hold_rows(Gpu& gpu, std::span<const device::Matrix> matrices);
  void hold_sparse(Gpu& gpu, std::span<const device::Matrix> matrices);

  Weights weights_{};
  Outputs outputs_{};
  size_t fewest_sparse_tokens_ = 0;
  size_t slid_group_ = 0;
  size_t slid_columns_ = 0;

  Buffer<std::byte> codes_;
  Buffer<RowTerms> terms_;
  Buffer<uint32_t> groups_;
  Buffer<uint16_t> centroids_;
  Buffer<uint16_t> residuals_;
  Buffer<std::byte> sparse_;
};

}  // namespace bitfold::cuda
