#pragma once

#include <span>
#include <string>
#include <vector>

#include "containers/checkpoint.h"
#include "formats/vptq/layout.h"
#include "weights/coded_matrix.h"

namespace bitfold::vptq {

/// One module's tensors. Construction checks their types and shapes, and each accessor checks the values that
/// it returns, so that they can be used as indices.
class StoredModule {
 public:
  StoredModule(const Checkpoint& checkpoint, std::string name, const Layout& layout);

  const Layout& layout() const { return layout_; }
  const std::vector<TensorSpec>& tensors() const { return tensors_; }

  /// The original column at each stored position.
  std::vector<uint32_t> column_order() const;
  /// One field for each of the band's columns.
  void read_fields(const Band& band, size_t vector_row, std::span<uint32_t> fields) const;

  /// It borrows this module.
  CodedMatrix matrix() const;

 private:
  const Tensor& tensor(const char* suffix) const { return checkpoint_.at(name_ + suffix); }
  std::vector<float> norm_values(const char* suffix) const;
  VectorTerm term_of(const Band& band) const;

  const Checkpoint& checkpoint_;
  std::string name_;
  Layout layout_;
  std::vector<TensorSpec> tensors_;
};

}  // namespace bitfold::vptq
