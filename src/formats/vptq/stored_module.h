#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/matrix.h"
#include "containers/checkpoint.h"
#include "formats/vptq/layout.h"

namespace bitfold::vptq {

/// One module's tensors. Construction checks their types and shapes, and each accessor checks the values that
/// it returns, so that they can be used as indices.
class StoredModule {
 public:
  StoredModule(const Checkpoint& checkpoint, std::string name, const Layout& layout);

  const Layout& layout() const { return layout_; }
  const std::vector<TensorSpec>& tensors() const { return tensors_; }
  /// Of the codebooks.
  DType dtype() const { return tensors_.front().dtype; }

  /// The original column at each stored position.
  std::vector<uint32_t> column_order() const;
  /// By original column or by row, as the layout's norm says. Empty if it has none.
  std::vector<float> scales() const { return norm_values(kScalesSuffix); }
  std::vector<float> offsets() const { return norm_values(kOffsetsSuffix); }

  /// The centroids, and then the residual centroids.
  std::vector<float> codebook(const Band& band) const;
  /// One field for each of the band's columns.
  void read_fields(const Band& band, size_t vector_row, std::span<uint32_t> fields) const;

  /// The format's definition.
  void decode(size_t first_row, Floats rows) const;

  /// Call once the data has been copied.
  void release() const;

 private:
  const Tensor& tensor(const char* suffix) const { return checkpoint_.at(name_ + suffix); }
  std::vector<float> norm_values(const char* suffix) const;
  void decode_band(const Band& band, std::span<const uint32_t> columns, size_t first_row, Floats rows) const;

  const Checkpoint& checkpoint_;
  std::string name_;
  Layout layout_;
  std::vector<TensorSpec> tensors_;
};

}  // namespace bitfold::vptq
