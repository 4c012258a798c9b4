#include "formats/quanto/device.h"

namespace bitfold::quanto {

device::Matrix device_matrix(const Operand& operand) {
  const StoredModule& module = operand.module;
  const Layout& layout = module.layout();
  device::Matrix matrix{
      .scheme = {.input = {.features = layout.columns}}, .rows = layout.rows, .bias = operand.bias};
  matrix.read_row = [&module](size_t row, std::span<std::byte> codes) {
    module.read_codes(row, {reinterpret_cast<uint8_t*>(codes.data()), codes.size()});
  };

  device::Scheme& scheme = matrix.scheme;
  if (layout.type.is_affine()) {
    scheme.coding = device::Coding::Affine;
    scheme.bits = layout.type.bits;
    scheme.group_columns = module.group_columns();
    matrix.group_scales = module.scales();
    matrix.group_shifts.resize(matrix.group_scales.size());
    module.read_shifts(0, matrix.group_shifts);
  } else {
    scheme.dtype = layout.type.dtype;
    matrix.scales = module.scales();
  }

  if (const std::optional<ActivationScales> scales = module.activation_scales()) {
    scheme.input.rounding = device::Rounding::ByScale;
    scheme.input.codes = scales->type->dtype;
    scheme.input.scale = scales->input;
    scheme.output_codes = scales->type->dtype;
    matrix.output_scale = scales->output;
  }
  return matrix;
}

}  // namespace bitfold::quanto
