#pragma once

#include <optional>
#include <span>

#include "formats/description.h"
#include "formats/quanto/contents.h"
#include "formats/quanto/layout.h"
#include "weights/coded_matrix.h"

namespace bitfold::quanto {

/// One quantized module of a checkpoint, whichever release wrote it. A weight is `scale * code - shift`.
///
/// Making one checks names, types and shapes.
class StoredModule {
 public:
  /// `entry` has a weight type.
  StoredModule(const Checkpoint& checkpoint, const MapEntry& entry, const Contents& contents);

  const std::string& name() const { return name_; }
  const Layout& layout() const { return layout_; }
  CompressedModule describe() const;

  /// If not, `layout()` has a row for each group.
  bool knows_shape() const { return knows_shape_; }
  void require_shape() const;

  /// It borrows this module.
  CodedMatrix matrix() const;
  void add_rounding(CodedMatrix& matrix) const;

 private:
  size_t groups_per_row() const { return layout_.columns / group_columns_; }
  /// A byte for each column: the bits of an int8 or of a float8, or an unsigned code of 4 or 2 bits.
  void read_codes(size_t row, std::span<uint8_t> codes) const;
  void read_factors(size_t row, std::span<float> scales, std::span<float> shifts) const;
  /// Sets `knows_shape_`.
  Shape find_shape(const Contents& contents);
  void open_shifts();
  void read_group_values(const Tensor& stored, size_t first_row, std::span<float> values) const;

  const Checkpoint& checkpoint_;
  std::string name_;
  Setting setting_;
  const Tensor& codes_;
  const Tensor& scales_;
  /// Floats, or integer zero-points. Null at 8 bits.
  const Tensor* shifts_ = nullptr;
  bool knows_shape_ = true;
  Layout layout_;
  /// How many neighbours in a row share a scale and a shift.
  size_t group_columns_;
};

/// The activation scales that the checkpoint has for this module, used or not.
std::vector<TensorSpec> activation_tensors(const Checkpoint& checkpoint, const std::string& module);

}  // namespace bitfold::quanto
