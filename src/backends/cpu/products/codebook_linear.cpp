#include "backends/cpu/products/codebook_linear.h"

#include <algorithm>

#include "backends/cpu/for_each_token.h"
#include "backends/cpu/kernels/codebook_kernels.h"
#include "backends/cpu/kernels/float_kernels.h"
#include "backends/cpu/kernels/panel.h"
#include "base/weight_buffer.h"
#include "weights/bit_fields.h"

namespace bitfold {
namespace {

/// A term in the kernels' layout.
class HeldBand {
 public:
  HeldBand(const VectorTerm& term, size_t rows, size_t columns, ThreadPool& pool) {
    view_.columns = round_up(columns, kStreams);
    view_.vector_len = term.vector_len;
    view_.main_bits = term.centroid_bits;
    view_.field_bits = term.field_bits();
    hold_codebook(term, pool);
    hold_fields(term, ceil_div(rows, term.vector_len), columns, pool);
  }

  const PackedBand& view() const { return view_; }

 private:
  void hold_codebook(const VectorTerm& term, ThreadPool& pool) {
    constexpr size_t kMaxWidenedValues = 4096;  // half of a 32 kB L1 cache
    const size_t values = term.centroids.size() + term.residuals.size();
    view_.dtype = values <= kMaxWidenedValues ? DType::F32 : term.codebook_type;
    const size_t value_bytes = dtype_size(view_.dtype);
    codebook_ = weight_buffer<std::byte>((values + kOverhang) * value_bytes, pool);
    std::byte* residuals = &codebook_[term.centroids.size() * value_bytes];
    narrow(view_.dtype, term.centroids, codebook_.data());
    narrow(view_.dtype, term.residuals, residuals);
    view_.centroids = codebook_.data();
    if (!term.residuals.empty()) view_.residuals = residuals;
  }

  void hold_fields(const VectorTerm& term, size_t vector_rows, size_t columns, ThreadPool& pool) {
    const size_t bits = view_.field_bits;
    // A term may have a single centroid, and so fields of no bits.
    view_.row_words = kStreams * std::max<size_t>(1, ceil_div(view_.columns / kStreams * bits, 32));
    words_ = weight_buffer<uint32_t>(vector_rows * view_.row_words + kStreams, pool);
    view_.words = words_.data();
    constexpr size_t kRowsPerTask = 16;
    pool.for_each_run(vector_rows, kRowsPerTask, [&](size_t first, size_t count) {
      std::vector<uint32_t> fields(columns);
      for (size_t row = first; row < first + count; ++row) {
        term.read_fields(row, fields);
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

class CodebookLinear final : public Linear {
 public:
  CodebookLinear(const CodedMatrix& matrix, Runtime& runtime)
      : Linear(matrix.columns(), matrix.rows),
        scales_(matrix.scales),
        offsets_(matrix.row_offsets),
        bias_(matrix.bias),
        runtime_(runtime) {
    scales_.resize(matrix.rows, 1);
    offsets_.resize(matrix.rows);
    bias_.resize(matrix.rows);
    const Transform* transform = matrix.input.transform.get();
    uint32_t column = 0;
    for (const Term& term : matrix.terms) {
      bands_.emplace_back(std::get<VectorTerm>(term.codes), matrix.rows, term.columns, runtime.pool);
      for (const size_t end = column + term.columns; column < end; ++column) {
        const uint32_t feature = transform != nullptr ? transform->sources[column] : column;
        inputs_.push_back({feature, transform != nullptr ? transform->factors[column] : 1,
                           matrix.feature_offsets.empty() ? 0 : matrix.feature_offsets[feature]});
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
    uint32_t feature;
    float scale;
    float offset;
  };

  size_t task_rows(size_t tokens) const {
    const size_t rows =
        rows_per_task(out_features(), kPanelRows * kRunColumns * sizeof(float), tokens, runtime_.pool.size());
    return tokens <= kStreamingTokens ? round_up(rows, bands_.back().view().vector_len) : rows;
  }

  void prepare(std::span<const float> x, std::span<float> prepared) const {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const float value = x[inputs_[i].feature];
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
        output = output * scales_[row] + offset_sum * offsets_[row] + bias_[row];
        ++row;
      }
    }
  }

  void add_band(const PackedBand& band, size_t first_row, ConstFloats x, Floats y) const {
    // A centroid fills at most a vector of AVX2, and wider loads would only straddle cache lines.
    const CodebookKernels& kernels = codebook_kernels(runtime_.isa == Isa::Avx512 ? Isa::Avx2 : runtime_.isa);
    if (x.rows <= kStreamingTokens) return kernels.add_product(band, first_row, x, y);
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
  std::vector<float> scales_;
  std::vector<float> offsets_;
  std::vector<float> bias_;
  Runtime& runtime_;
};

}  // namespace

bool suits_codebook_linear(const CodedMatrix& matrix) {
  const InputStage& input = matrix.input;
  return !input.rounds() && (!input.transform || input.transform->hadamard_block == 1) &&
         std::ranges::all_of(matrix.terms,
                             [](const Term& term) { return std::holds_alternative<VectorTerm>(term.codes); });
}

LinearPtr codebook_linear(const CodedMatrix& matrix, Runtime& runtime) {
  return std::make_unique<CodebookLinear>(matrix, runtime);
}

}  // namespace bitfold
