// Integer codes in 32-bit words, with a scale and a zero point for each group of a row. compressed-tensors,
// GPTQ and AWQ are this one grid, packed in three ways.
#pragma once

#include <functional>

#include "formats/description.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// Copies a tensor's words into `words`: those from `first` on, `stride` apart. It need not be aligned.
void read_words(const Tensor& tensor, size_t first, size_t stride, std::span<uint32_t> words);
/// From a stream of fields, least significant bit first.
void unpack_fields(std::span<const uint32_t> words, size_t bits, std::span<uint8_t> fields);

/// "int4, groups of 128".
std::string packed_scheme(size_t bits, size_t group_columns, size_t columns);

struct PackedGroups {
  CompressedModule module;
  size_t bits;
  size_t group_columns;
  const Tensor* scales;
  /// How far apart the scales of neighbouring rows lie, and those of neighbouring groups.
  std::pair<size_t, size_t> scale_strides;
  /// With the columns as the model has them.
  CodeReader read_codes{};
  /// A code for each group. If not set, it is always the middle one.
  CodeReader read_zeros{};
  /// The group of each column, if a group's columns may lie apart.
  const Tensor* column_groups = nullptr;

  std::string scheme() const;
  /// It borrows this.
  CodedMatrix matrix() const;
};

}  // namespace bitfold
