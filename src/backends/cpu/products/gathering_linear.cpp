#include "backends/cpu/products/gathering_linear.h"

#include <algorithm>

#include "backends/cpu/kernels/codebook_kernels.h"
#include "backends/cpu/kernels/integer_kernels.h"
#include "backends/cpu/word_matrix.h"
#include "base/weight_buffer.h"
#include "weights/bit_fields.h"

namespace bitfold {
namespace {

/// A term in the kernels' layout.
class HeldBand {
 public:
  HeldBand(const VectorTerm& term, size_t rows, size_t columns, ThreadPool& pool) {
    view_.columns = round_up(columns, kColumnAlignment);
    view_.vector_len = term.vector_len;
    view_.main_bits = term.centroid_bits;
    view_.field_bits = term.field_bits();
    hold_codebook(term, pool);
    hold_fields(term, ceil_div(rows, term.vector_len), columns, pool);
  }

  const PackedBand& view() const { return view_; }

 private:
  void hold_codebook(const VectorTerm& term, ThreadPool& pool) {
    const size_t values = term.centroids.size() + term.residuals.size();
    view_.is_small = values <= kMostSmallValues;
    view_.dtype = view_.is_small ? DType::F32 : term.codebook_type;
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

class GatheringLinear final : public Linear {
 public:
  GatheringLinear(std::vector<HeldBand> bands, size_t columns, size_t rows, Runtime& runtime)
      : Linear(columns, rows),
        bands_(std::move(bands)),
        // A centroid fills at most a vector of AVX2, and wider loads would only straddle cache lines.
        kernels_(codebook_kernels(vector_isa(runtime.isa) == Isa::Avx512 ? Isa::Avx2 : runtime.isa)),
        runtime_(runtime) {}

  void apply(ConstFloats x, Floats y) const override {
    for (size_t token = 0; token < y.rows; ++token) std::ranges::fill(y.row(token), 0.0F);
    size_t first = 0;
    for (const HeldBand& band : bands_) {
      const ConstFloats inputs = x.slice_columns(first, band.view().columns);
      x.rows <= kStreamingTokens ? add_streamed(band.view(), inputs, y) : add_batch(band.view(), inputs, y);
      first += inputs.columns;
    }
  }

 private:
  void add_streamed(const PackedBand& band, ConstFloats x, Floats y) const {
    runtime_.pool.for_each_run(y.columns, 4 * band.vector_len, [&](size_t first_row, size_t rows) {
      kernels_.add_product(band, first_row, x, y.slice_columns(first_row, rows));
    });
  }

  void add_batch(const PackedBand& band, ConstFloats x, Floats y) const {
    constexpr size_t kTaskRows = 2 * WordPanel::kVectors;
    const WordMatrix tokens = WordMatrix::of_rows(x, runtime_);
    runtime_.pool.for_each_run(y.columns, kTaskRows, [&](size_t first_row, size_t rows) {
      const auto decoded = [&](size_t column, size_t row, size_t columns, size_t count) {
        thread_local Matrix buffer(WordPanel::kDepth, WordPanel::kVectors + kOverhang);
        const Floats block = buffer.view().block(0, 0, columns, count);
        kernels_.decode_columns(band, first_row + row, column, block);
        return ConstFloats(block);
      };
      const Floats outputs = y.slice_columns(first_row, rows);
      tokens.multiply(WordMatrix::of_columns(band.columns, rows, decoded, runtime_), outputs, outputs);
    });
  }

  std::vector<HeldBand> bands_;
  const CodebookKernels& kernels_;
  Runtime& runtime_;
};

}  // namespace

LinearPtr gathering_linear(std::span<const Term> terms, size_t rows, Runtime& runtime) {
  std::vector<HeldBand> bands;
  size_t columns = 0;
  for (const Term& term : terms)
    columns +=
        bands.emplace_back(std::get<VectorTerm>(term.codes), rows, term.columns, runtime.pool).view().columns;
  return std::make_unique<GatheringLinear>(std::move(bands), columns, rows, runtime);
}

}  // namespace bitfold
