// The permutation and the column scales move from the weights to the input, and the offsets to one sum a
// token, so the kernels see only Z, the sums of centroids:
//
//   y = row_scales * (Z x') + row_offsets * (column_offsets . x) + bias,   x' = (column_scales * x)[order]
#include "formats/vptq/linear.h"

#include <algorithm>

#include "backends/cpu/for_each_token.h"
#include "backends/cpu/kernels/float_kernels.h"
#include "backends/cpu/kernels/panel.h"
#include "base/weight_buffer.h"
#include "formats/vptq/bit_stream.h"
#include "formats/vptq/kernels.h"

namespace bitfold::vptq {
namespace {

/// One that holds all of the module's codebooks exactly.
DType codebook_type(const StoredModule& module) {
  const auto differs = [&](const TensorSpec& tensor) {
    return tensor.dtype != module.dtype() &&
           (tensor.name.ends_with(kResidualsSuffix) || tensor.name.ends_with(kOutlierCentroidsSuffix));
  };
  return std::ranges::any_of(module.tensors(), differs) ? DType::F32 : module.dtype();
}

/// A band in the kernels' layout.
class HeldBand {
 public:
  HeldBand(const StoredModule& module, const Band& band, ThreadPool& pool) {
    const Codec& codec = band.codec;
    view_.columns = round_up(band.columns, kStreams);
    view_.vector_len = codec.vector_len;
    view_.main_bits = codec.main_bits();
    view_.field_bits = codec.field_bits();
    hold_codebook(module, band, pool);
    hold_fields(module, band, pool);
  }

  const PackedBand& view() const { return view_; }

 private:
  void hold_codebook(const StoredModule& module, const Band& band, ThreadPool& pool) {
    constexpr size_t kMaxWidenedValues = 4096;  // half of a 32 kB L1 cache
    const std::vector<float> values = module.codebook(band);
    view_.dtype = values.size() <= kMaxWidenedValues ? DType::F32 : codebook_type(module);
    const size_t value_bytes = dtype_size(view_.dtype);
    codebook_ = weight_buffer<std::byte>((values.size() + kOverhang) * value_bytes, pool);
    narrow(view_.dtype, values, codebook_.data());
    view_.centroids = codebook_.data();
    if (band.codec.residuals > 0) {
      view_.residuals = view_.centroids + band.codec.centroids * band.codec.vector_len * value_bytes;
    }
  }

  void hold_fields(const StoredModule& module, const Band& band, ThreadPool& pool) {
    const size_t bits = view_.field_bits;
    // The outliers may have a single centroid, and so fields of no bits.
    view_.row_words = kStreams * std::max<size_t>(1, ceil_div(view_.columns / kStreams * bits, 32));
    words_ = weight_buffer<uint32_t>(band.vector_rows * view_.row_words + kStreams, pool);
    view_.words = words_.data();
    constexpr size_t kRowsPerTask = 16;
    pool.for_each_run(band.vector_rows, kRowsPerTask, [&](size_t first, size_t count) {
      std::vector<uint32_t> fields(band.columns);
      for (size_t row = first; row < first + count; ++row) {
        module.read_fields(band, row, fields);
        uint32_t* streams = &words_[row * view_.row_words];
        for (size_t i = 0; i < fields.size(); ++i) {
          write_field(streams + i % kStreams, i / kStreams, bits, fields[i], kStreams);
        }
      }
    });
  }

  PackedBand view_{};
  Buffer<std::byte> codebook_;
  Buffer<uint32_t> words_;
};

/// Scales and offsets along one axis, which are all 1 if the module's are not along that axis.
struct AxisNorm {
  AxisNorm(const StoredModule& module, Norm axis, size_t size)
      : scales(module.layout().norm == axis ? module.scales() : std::vector(size, 1.0F)),
        offsets(module.layout().norm == axis ? module.offsets() : std::vector(size, 1.0F)) {}

  std::vector<float> scales;
  std::vector<float> offsets;
};

class PackedLinear final : public Linear {
 public:
  PackedLinear(const StoredModule& module, std::vector<float> bias, Runtime& runtime)
      : Linear(module.layout().columns, module.layout().rows),
        row_norm_(module, Norm::Rows, out_features()),
        bias_(std::move(bias)),
        runtime_(runtime) {
    bias_.resize(out_features());
    if (module.layout().norm == Norm::None) std::ranges::fill(row_norm_.offsets, 0.0F);
    const std::vector<uint32_t> order = module.column_order();
    const AxisNorm column_norm(module, Norm::Columns, in_features());
    for (const Band& band : module.layout().bands()) {
      bands_.emplace_back(module, band, runtime.pool);
      for (const uint32_t column : std::span(order).subspan(band.first_column, band.columns)) {
        inputs_.push_back({column, column_norm.scales[column], column_norm.offsets[column]});
      }
      inputs_.resize(round_up(inputs_.size(), kStreams));
    }
  }

  void apply(ConstFloats x, Floats y) const override {
    thread_local Matrix storage;
    // The spare cache line holds the token's offset sum, and keeps a tile's tokens in different cache sets.
    storage.reshape(x.rows, inputs_.size() + kStreams);
    const Floats prepared = storage;
    for_each_token(runtime_.pool, x.rows, [&](size_t token) { prepare(x.row(token), prepared.row(token)); });
    runtime_.pool.for_each_run(out_features(), task_rows(x.rows), [&](size_t first_row, size_t rows) {
      multiply(first_row, prepared, y.slice_columns(first_row, rows));
    });
  }

 private:
  /// A stored column. Those that pad a band are all zero.
  struct Input {
    uint32_t column;
    float scale;
    float offset;
  };

  size_t task_rows(size_t tokens) const {
    const size_t rows =
        rows_per_task(out_features(), kPanelRows * kRunColumns * sizeof(float), tokens, runtime_.pool.size());
    return tokens == 1 ? round_up(rows, bands_.back().view().vector_len) : rows;
  }

  void prepare(std::span<const float> x, std::span<float> prepared) const {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const float value = x[inputs_[i].column];
      prepared[i] = value * inputs_[i].scale;
      sum += value * inputs_[i].offset;
    }
    prepared.back() = sum;
  }

  void multiply(size_t first_row, ConstFloats prepared, Floats y) const {
    for (size_t token = 0; token < y.rows; ++token) std::ranges::fill(y.row(token), 0.0F);
    size_t first_input = 0;
    for (const HeldBand& band : bands_) {
      add_band(band.view(), first_row, prepared.slice_columns(first_input, band.view().columns), y);
      first_input += band.view().columns;
    }
    for (size_t token = 0; token < y.rows; ++token) {
      const float offset_sum = prepared.row(token).back();
      for (size_t row = first_row; float& output : y.row(token)) {
        output = output * row_norm_.scales[row] + offset_sum * row_norm_.offsets[row] + bias_[row];
        ++row;
      }
    }
  }

  void add_band(const PackedBand& band, size_t first_row, ConstFloats x, Floats y) const {
    // A centroid fills at most a vector of AVX2, and wider loads would only straddle cache lines.
    const VptqKernels& kernels = vptq_kernels(runtime_.isa == Isa::Avx512 ? Isa::Avx2 : runtime_.isa);
    if (x.rows == 1) return kernels.add_product(band, first_row, x.data, y.row(0));
    thread_local Buffer<float> scratch;
    float* panels = scratch.scratch(round_up(y.columns, kPanelRows) * kRunColumns + kOverhang).data();
    for (size_t first = 0; first < band.columns; first += kRunColumns) {
      const size_t columns = std::min(kRunColumns, band.columns - first);
      kernels.decode_panels(band, first_row, y.columns, first, columns, panels);
      float_kernels(runtime_.isa).multiply_panels(panels, x.slice_columns(first, columns), 1, y, y);
    }
  }

  std::vector<HeldBand> bands_;
  std::vector<Input> inputs_;
  AxisNorm row_norm_;
  std::vector<float> bias_;
  Runtime& runtime_;
};

}  // namespace

LinearPtr packed_linear(const StoredModule& module, std::vector<float> bias, Runtime& runtime) {
  return std::make_unique<PackedLinear>(module, std::move(bias), runtime);
}

}  // namespace bitfold::vptq
