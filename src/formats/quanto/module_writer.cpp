#include "formats/quanto/module_writer.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "backends/cpu/kernels/vector_kernels.h"

namespace bitfold::quanto {

ModuleWriter::ModuleWriter(const Module& module, const QType& type, DType model_dtype,
                           const EncodeContext& encode_context)
    : source(module),
      layout(type, module.weight->shape),
      dtype(model_dtype),
      context(encode_context),
      kernels(quanto_kernels(context.runtime.isa)) {}

std::span<const float> ModuleWriter::read_group(size_t group) const {
  thread_local Buffer<float> buffer;
  const std::span<float> weights = buffer.scratch(layout.group_columns);
  const DType stored = source.weight->dtype;
  if (source.weight->derivation) {
    source.weight->read(group * weights.size(), weights);
  } else {
    vector_kernels(context.runtime.isa)
        .widen(stored, source.weight->data + group * weights.size() * dtype_size(stored), weights);
  }
  if (stored != dtype) round_to_model_dtype(weights);
  return weights;
}

void ModuleWriter::round_to_model_dtype(std::span<float> weights) const {
  for (float& weight : weights) {
    const float rounded = round_to_dtype(dtype, weight);
    if (std::isinf(rounded) && std::isfinite(weight)) {
      source.weight->fail(fmt::format("has the value {}, which {} cannot hold", weight, dtype_name(dtype)),
                          "use a wider --dtype");
    }
    weight = rounded;
  }
}

AffineGrid ModuleWriter::quantize_row(size_t row, std::span<const float> weights, uint8_t* codes) const {
  const float scale = kernels.quantize_row(weights, dtype, layout.type.dtype, codes);
  if (std::isnan(scale)) source.weight->fail_not_finite(row);
  return {dtype, layout.type.largest_code, scale, 0};
}

AffineGrid ModuleWriter::span_group(size_t group, std::span<const float> weights) const {
  const AffineGrid grid = kernels.span_group(weights, dtype, layout.type.largest_code);
  if (std::isfinite(grid.scale)) return grid;
  const size_t row = group / layout.groups_per_row();
  if (!std::ranges::all_of(weights, [](float weight) { return std::isfinite(weight); })) {
    source.weight->fail_not_finite(row);
  }
  source.weight->fail(fmt::format("has weights in row {} whose range overflows {}", row, dtype_name(dtype)),
                      "leave the module out with --exclude");
}

float ModuleWriter::stored_shift(const AffineGrid& grid) const {
  if (!layout.visits_int4_kernel(dtype)) return grid.shift;
  // That kernel keeps the value of the middle code.
  const float middle = 8 * grid.scale;
  return round_to_dtype(dtype, middle - round_to_dtype(dtype, middle - grid.shift));
}

void ModuleWriter::write_codes(CodeSource fill) const {
  const size_t width = layout.group_columns;
  const size_t height = layout.packed_rows();
  context.runtime.pool.for_each_run(height, groups_per_task(), [&](size_t first, size_t count) {
    thread_local Buffer<uint8_t> buffer;
    uint8_t* packed = buffer.scratch(2 * count * width).data();
    uint8_t* plane = packed + count * width;
    fill(first, {packed, count, width});
    for (size_t group = first + height; group < layout.groups(); group += height) {
      const size_t rows = std::min(count, layout.groups() - group);
      const auto place = static_cast<uint8_t>(1 << (group / height * layout.type.bits));
      fill(group, {plane, rows, width});
#pragma omp simd
      for (size_t i = 0; i < rows * width; ++i) packed[i] |= static_cast<uint8_t>(plane[i] * place);
    }
    context.writer.write(source.name + layout.codes_suffix(), first * width,
                         std::span(packed, count * width));
  });
}

void ModuleWriter::write_grids(std::span<const AffineGrid> grids) const {
  std::vector<float> values(grids.size());
  std::ranges::transform(grids, values.begin(), &AffineGrid::scale);
  context.writer.write_floats(source.name + kScalesSuffix, 0, values);
  if (!layout.type.is_affine()) return;
  std::ranges::transform(grids, values.begin(), [&](const AffineGrid& grid) { return stored_shift(grid); });
  context.writer.write_floats(source.name + kShiftsSuffix, 0, values);
}

}  // namespace bitfold::quanto
