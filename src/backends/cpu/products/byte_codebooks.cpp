#include "backends/cpu/products/byte_codebooks.h"

#include <numeric>

#include "backends/cpu/kernels/byte_codebook_kernels.h"
#include "backends/cpu/products/grouped_linear.h"
#include "base/weight_buffer.h"
#include "weights/byte_grid.h"

namespace bitfold {
namespace {

/// One codebook, and every slab's indices into it.
class ByteCodebook {
 public:
  ByteCodebook(size_t bits, size_t vector_len, size_t slabs, size_t columns, ThreadPool& pool)
      : bits_(bits),
        vector_len_(vector_len),
        columns_(columns),
        tables_(vector_len * table_entries(bits)),
        lines_(weight_buffer<uint8_t>(slabs * low_bytes(columns), pool)),
        high_lines_(weight_buffer<uint8_t>(slabs * high_bytes(columns), pool)) {}

  void set_values(std::span<const float> codebook, float step, int zero) {
    for (size_t i = 0; i < codebook.size(); ++i) {
      tables_[i % vector_len_ * table_entries(bits_) + i / vector_len_] =
          static_cast<uint8_t>(static_cast<int>(codebook[i] / step) + zero);
    }
  }

  /// Its indices start at bit `lowest` of the slab's fields.
  void pack(size_t slab, std::span<const uint32_t> fields, size_t lowest, Isa isa) {
    std::vector<uint8_t> codes(fields.size());
    const auto pack_bits = [&](size_t first, size_t count, uint8_t* target) {
      std::ranges::transform(fields, codes.begin(), [&](uint32_t field) {
        return static_cast<uint8_t>(field >> first & ((1U << count) - 1));
      });
      integer_kernels(isa).pack_panel({codes.data(), kPanelRows, columns_}, plain_coding(count), target);
    };
    pack_bits(lowest, std::min<size_t>(bits_, 8), &lines_[slab * low_bytes(columns_)]);
    if (bits_ > 8) pack_bits(lowest + 8, bits_ - 8, &high_lines_[slab * high_bytes(columns_)]);
  }

  IndexLines from(size_t panel, size_t column) const {
    const size_t slab_start = panel / vector_len_ * columns_;
    const size_t element = panel % vector_len_;
    return {bits_,
            &lines_[low_bytes(slab_start + column)],
            high_lines_.data() + high_bytes(slab_start + column),
            &tables_[element * table_entries(bits_)],
            lines_.data() + low_bytes(slab_start + columns_) +
                low_bytes(element * columns_ + column) / vector_len_,
            ceil_div(kLineBytes, vector_len_)};
  }

 private:
  size_t low_bytes(size_t columns) const { return kPanelRows * columns * code_bits(plain_coding(bits_)) / 8; }
  size_t high_bytes(size_t columns) const { return bits_ > 8 ? kPanelRows * columns / 4 : 0; }

  size_t bits_;
  size_t vector_len_;
  size_t columns_;
  Buffer<uint8_t> tables_;
  Buffer<uint8_t> lines_;
  Buffer<uint8_t> high_lines_;
};

class ByteCodebooks final : public HeldCodes {
 public:
  ByteCodebooks(const VectorTerm& term, float step, size_t rows, size_t columns, const Grouping& grouping,
                Runtime& runtime)
      : kernels_(byte_codebook_kernels(runtime.isa)), step_(step), run_columns_(grouping.group_columns) {
    const size_t vector_rows = ceil_div(rows, term.vector_len);
    const size_t padded = grouping.padded_columns();
    const auto add = [&](size_t bits, std::span<const float> values, int zero) {
      codebooks_.emplace_back(bits, term.vector_len, ceil_div(vector_rows, kPanelRows), padded, runtime.pool)
          .set_values(values, step, zero);
    };
    add(term.centroid_bits, term.centroids, grouping.factors.zero);
    if (!term.residuals.empty()) add(term.residual_bits, term.residuals, 0);
    runtime.pool.for_each_run(vector_rows, kPanelRows, [&](size_t first, size_t count) {
      std::vector<uint32_t> fields(kPanelRows * padded);
      for (size_t i = 0; i < count; ++i) term.read_fields(first + i, {&fields[i * padded], columns});
      for (size_t i = 0; i < codebooks_.size(); ++i)
        codebooks_[i].pack(first / kPanelRows, fields, i * term.centroid_bits, runtime.isa);
    });
  }

  void expand(size_t panel, size_t first_run, size_t runs, uint8_t* target) const override {
    const ByteRuns bytes{target, runs, run_columns_ / kGroupColumns, step_};
    kernels_.look_up(codebooks_.front().from(panel, first_run * run_columns_), bytes);
    if (codebooks_.size() > 1) kernels_.add(codebooks_.back().from(panel, first_run * run_columns_), bytes);
  }

 private:
  const ByteCodebookKernels& kernels_;
  float step_;
  size_t run_columns_;
  std::vector<ByteCodebook> codebooks_;
};

}  // namespace

bool gathering_is_faster(const VectorTerm& term, Isa isa) {
  constexpr size_t kAvx2BreakEvenValues = 1024;  // on a Zen 2
  // Not measured. Where a batch gains from bytes too, that is worth some more shuffles.
  constexpr size_t kMostShuffledValues = 2048;
  const size_t values = term.centroids.size() + term.residuals.size();
  return isa == Isa::Avx2 ? values >= kAvx2BreakEvenValues : !has_vbmi(isa) && values > kMostShuffledValues;
}

LinearPtr byte_codebook_linear(const VectorTerm& term, size_t rows, size_t columns, Runtime& runtime) {
  if (!fits_registers(term.centroid_bits, term.residual_bits)) return nullptr;
  const std::optional<float> step = byte_step_of(term.centroids, term.residuals, term.vector_len);
  if (!step) return nullptr;

  constexpr size_t kWidestRun = 256;
  const size_t padded = round_up(columns, kColumnAlignment);
  const size_t run_columns = std::gcd(padded, kWidestRun);
  const bool is_unsigned = integer_kernels(runtime.isa).byte_products == ByteProducts::UnsignedWeights;
  const Grouping grouping{padded / run_columns,
                          run_columns,
                          Coding::Plain8,
                          {.type = DType::F32, .has_mins = false, .zero = is_unsigned ? -INT8_MIN : 0}};
  std::vector<GroupedMatrix> matrix;
  matrix.emplace_back(round_up(rows, kPanelRows * term.vector_len), grouping,
                      std::make_unique<ByteCodebooks>(term, *step, rows, columns, grouping, runtime));
  return grouped_linear(std::move(matrix), runtime);
}

size_t place_of_row(size_t row, size_t vector_len) {
  const size_t in_slab = row % (kPanelRows * vector_len);
  return row - in_slab + in_slab % vector_len * kPanelRows + in_slab / vector_len;
}

}  // namespace bitfold
