#include "formats/slidesparse/device.h"

namespace bitfold::slidesparse {

device::Matrix device_matrix(const Operand& operand) {
  const StoredMatrix& stored = operand.matrix;
  device::Matrix matrix{.scheme = {.input = {.features = stored.columns()}},
                        .rows = stored.rows(),
                        .scales = row_scales(operand),
                        .bias = operand.bias};
  device::Scheme& scheme = matrix.scheme;
  if (operand.activations != Activations::Float) {
    scheme.input.rounding = device::Rounding::ByPeak;
    scheme.input.codes = operand.activations == Activations::Int8 ? DType::I8 : DType::F8_E4M3;
  }

  if (operand.ternary_magnitudes) {
    scheme.coding = device::Coding::Table;
    scheme.bits = 2;
    scheme.table = {-1, 0, 1};
    matrix.read_row = [&stored](size_t row, Bytes codes) {
      read_ternary_row(stored, row, {reinterpret_cast<uint8_t*>(codes.data()), codes.size()});
    };
    return matrix;
  }

  scheme.dtype = stored.dtype();
  matrix.read_row = [&stored](size_t row, Bytes codes) { stored.read_row(row, codes); };
  if (stored.slide() && stored.dtype() == DType::I8 && operand.activations == Activations::Int8) {
    scheme.slid_group = stored.slide()->group_size;
    matrix.read_slid_row = [&stored](size_t row, Bytes codes) {
      stored.read_slid_row(row, codes.first(stored.slide()->slid_columns(stored.columns())));
    };
  }
  return matrix;
}

}  // namespace bitfold::slidesparse
