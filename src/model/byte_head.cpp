#include "model/byte_head.h"

#include <cmath>

#include "backends/backend.h"
#include "backends/cpu/kernels/vector_kernels.h"

namespace bitfold {

bool has_byte_head(const ModelSpec& spec, const Weights& weights) {
  const Runtime& runtime = weights.runtime();
  return spec.head.suits_bytes && spec.head.is_tied && !weights.has_module(spec.head.module) &&
         weights.is_compressed() && !runtime.exact && !runtime.backend &&
         runtime.activation_bits.value_or(8) <= 8;
}

LinearPtr byte_head(const Tensor& head, Runtime& runtime) {
  constexpr size_t kSlabRows = 4096;
  const VectorKernels& kernels = vector_kernels(runtime.isa);
  const auto values_of = [&](size_t row) {
    thread_local Buffer<float> buffer;
    const std::span<float> values = buffer.scratch(head.columns());
    kernels.widen(head.dtype, head.row_data(row), values);
    if (row % kSlabRows == 0) head.release();
    return values;
  };

  std::vector<float> scales(head.rows());
  runtime.pool.for_each(scales.size(), [&](size_t row) {
    const Magnitudes magnitudes = kernels.magnitudes(values_of(row));
    if (!std::isfinite(magnitudes.total))
      head.fail("has a NaN or an infinity", "download or save the model again");
    scales[row] = std::max(magnitudes.largest / INT8_MAX, 1e-30F);
  });
  const auto read_codes = [&](size_t row, std::span<uint8_t> codes) {
    thread_local Buffer<int16_t> buffer;
    int16_t* levels = buffer.scratch(codes.size()).data();
    kernels.round_scaled(values_of(row), 1 / scales[row], INT8_MAX, levels);
#pragma omp simd
    for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<uint8_t>(levels[i] - INT8_MIN);
  };
  const CodedMatrix rounded{head.name,
                            head.rows(),
                            {head.columns()},
                            {{head.columns(), TableTerm{int8_codebook(), read_codes}}},
                            scales};
  LinearPtr linear = make_linear({&rounded, 1}, runtime);
  head.release();
  return linear;
}

}  // namespace bitfold
