#include "formats/quanto/layout.h"

namespace bitfold::quanto {

size_t group_size(size_t columns) {
  for (const size_t size : {128, 96, 64, 32}) {
    if (columns > 128 && columns % size == 0) return size;
  }
  return columns;
}

Layout::Layout(const QType& weights, Shape dense_shape)
    : type(weights),
      shape(std::move(dense_shape)),
      rows(shape.front()),
      columns(TensorSpec{.shape = shape}.columns()),
      group_columns(type.is_affine() ? group_size(columns) : columns) {}

Shape Layout::codes_shape() const {
  Shape codes = groups_per_row() == 1 ? shape : Shape{groups(), group_columns};
  codes.front() = packed_rows();
  return codes;
}

Shape Layout::scales_shape() const {
  if (groups() == 1 && !type.is_affine()) return {};
  Shape scales(codes_shape().size(), 1);
  scales.front() = groups();
  if (scales_last_axis()) scales.back() = shape.back();
  return scales;
}

std::vector<TensorSpec> Layout::tensors(const std::string& module, DType dtype) const {
  std::vector<TensorSpec> specs = {{module + codes_suffix(), type.dtype, codes_shape()},
                                   {module + kScalesSuffix, dtype, scales_shape()}};
  if (type.is_affine()) specs.push_back({module + kShiftsSuffix, dtype, scales_shape()});
  specs.push_back({module + kInputScaleSuffix, dtype, {}});
  specs.push_back({module + kOutputScaleSuffix, dtype, {}});
  return specs;
}

}  // namespace bitfold::quanto
