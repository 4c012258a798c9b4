#include "backends/cpu/products/cpu_linear.h"

#include <algorithm>

#include "backends/cpu/products/codebook_linear.h"
#include "backends/cpu/products/dense_linear.h"
#include "backends/cpu/products/exact_linear.h"
#include "backends/cpu/products/float8_linear.h"
#include "backends/cpu/products/grouped_linear.h"
#include "backends/cpu/products/staged_linear.h"
#include "backends/cpu/products/table_linear.h"
#include "base/weight_buffer.h"
#include "weights/decode.h"

namespace bitfold {
namespace {

/// The first four take one matrix at a time.
enum class Product { Exact, Undecoded, Dense, Codebooks, Float8, Grouped, Table, SlidTable };

Product product_for_table(const CodedMatrix& matrix, const TableTerm& table, Isa isa) {
  if (matrix.input.rounds() && matrix.columns() > kMaxIntegerWidth) return Product::Undecoded;
  if (is_faster_slid(matrix, isa)) return Product::SlidTable;
  // Where bytes multiply at full range, they are at least twice as fast as 16-bit activations.
  const auto* unrounded = std::get_if<Unrounded>(&matrix.input.rounding);
  const bool takes_bytes = unrounded != nullptr && unrounded->least_bits <= 8 &&
                           integer_kernels(isa).byte_products != ByteProducts::Paired;
  return takes_bytes && table.codebook == int8_codebook() ? Product::Grouped : Product::Table;
}

Product tuned_product_for(const CodedMatrix& matrix, Isa isa) {
  if (matrix.runs_in_bfloat16) return Product::Undecoded;
  if (suits_codebook_linear(matrix)) return Product::Codebooks;
  if (!matrix.row_offsets.empty()) return Product::Undecoded;
  if (const auto* table = matrix.only_term<TableTerm>()) return product_for_table(matrix, *table, isa);
  if (const auto* floats = matrix.only_term<FloatTerm>()) {
    return !is_dense_float(floats->dtype) ? Product::Float8
           : matrix.scales.empty()        ? Product::Dense
                                          : Product::Undecoded;
  }
  if (const auto* blocks = matrix.only_term<BlockTerm>()) {
    return matrix.scales.empty() && GroupedMatrix::takes(blocks->layout) ? Product::Grouped
                                                                         : Product::Undecoded;
  }
  const auto* affine = matrix.only_term<AffineTerm>();
  const bool is_grouped =
      affine != nullptr && matrix.scales.empty() && matrix.columns() % affine->group_columns == 0;
  return is_grouped ? Product::Grouped : Product::Undecoded;
}

Product product_for(const CodedMatrix& matrix, const Runtime& runtime) {
  const Product tuned = tuned_product_for(matrix, runtime.isa);
  return runtime.exact && tuned != Product::Dense ? Product::Exact : tuned;
}

LinearPtr dense_product(const CodedMatrix& matrix, Runtime& runtime) {
  const FloatTerm& term = *matrix.only_term<FloatTerm>();
  if (term.stored) return dense_linear(*term.stored, matrix.bias, runtime);
  const size_t row_bytes = matrix.columns() * dtype_size(term.dtype);
  auto copy = weight_buffer<std::byte>(matrix.rows * row_bytes, runtime.pool);
  runtime.pool.for_each_run(matrix.rows, kDecodedRowsPerTask, [&](size_t first, size_t count) {
    for (size_t row = first; row < first + count; ++row)
      term.read_row(row, {&copy[row * row_bytes], row_bytes});
  });
  return dense_linear(std::move(copy), term.dtype, matrix.rows, matrix.bias, runtime);
}

LinearPtr float8_product(std::span<const CodedMatrix> matrices, Runtime& runtime) {
  std::vector<Float8Matrix> held;
  held.reserve(matrices.size());
  for (const CodedMatrix& matrix : matrices) {
    const FloatTerm& term = *matrix.only_term<FloatTerm>();
    const auto read_row = [&](size_t row, std::span<uint8_t> codes) {
      term.read_row(row, std::as_writable_bytes(codes));
    };
    std::vector<float> scales = matrix.scales;
    scales.resize(matrix.rows, 1);
    held.emplace_back(matrix.columns(), term.dtype, read_row, std::move(scales), matrix.bias, runtime);
  }
  return float8_linear(std::move(held), runtime);
}

GroupedMatrix grouped_matrix(const CodedMatrix& matrix, Runtime& runtime) {
  if (matrix.only_term<BlockTerm>() != nullptr) return {matrix, runtime};
  if (const auto* term = matrix.only_term<AffineTerm>()) {
    const auto read_row = [&](size_t row, const GroupedMatrix::Row& target) {
      term->read_codes(row, target.codes);
      term->read_factors(row, target.scales, target.shifts);
    };
    return {{matrix.rows, matrix.columns(), term->group_columns, term->bits, term->factor_type},
            read_row,
            matrix.bias,
            runtime};
  }
  const auto read_int8_row = [&](size_t row, const GroupedMatrix::Row& target) {
    matrix.only_term<TableTerm>()->read_codes(row, target.codes);
    target.scales[0] = matrix.scales.empty() ? 1 : matrix.scales[row];
    target.shifts[0] = 128 * target.scales[0];
  };
  return {{matrix.rows, matrix.columns(), matrix.columns(), 8}, read_int8_row, matrix.bias, runtime};
}

LinearPtr grouped_product(std::span<const CodedMatrix> matrices, Runtime& runtime) {
  std::vector<GroupedMatrix> held;
  held.reserve(matrices.size());
  for (const CodedMatrix& matrix : matrices) held.push_back(grouped_matrix(matrix, runtime));
  return grouped_linear(std::move(held), runtime);
}

LinearPtr fused_linear(Product product, std::span<const CodedMatrix> matrices, Runtime& runtime) {
  const CodedMatrix& first = matrices.front();
  const auto rounded = [&](LinearPtr linear) {
    return with_output_rounding(matrices, std::move(linear), runtime);
  };
  const auto staged = [&](LinearPtr linear) {
    return rounded(with_input_stage(first.input, std::move(linear), runtime));
  };
  switch (product) {
    case Product::Exact:
      return exact_linear(first, runtime);
    case Product::Undecoded:
      return undecoded_linear(first, runtime);
    case Product::Dense:
      return staged(dense_product(first, runtime));
    case Product::Codebooks:
      return rounded(codebook_linear(first, runtime));
    case Product::Float8:
      return staged(float8_product(matrices, runtime));
    case Product::Grouped:
      return staged(grouped_product(matrices, runtime));
    default:
      return rounded(table_linear(matrices, runtime));
  }
}

size_t sparse_group_of(const CodedMatrix& matrix) {
  const auto* table = matrix.only_term<TableTerm>();
  return table != nullptr ? table->sparse_group : 0;
}

}  // namespace

LinearPtr cpu_linear(std::span<const CodedMatrix> matrices, Runtime& runtime) {
  std::vector<LinearPtr> parts;
  while (!matrices.empty()) {
    const CodedMatrix& first = matrices.front();
    const Product product = product_for(first, runtime);
    const auto fuses = [&](const CodedMatrix& next) {
      return product >= Product::Float8 && product_for(next, runtime) == product &&
             next.input == first.input && sparse_group_of(next) == sparse_group_of(first);
    };
    const size_t count = std::find_if_not(matrices.begin() + 1, matrices.end(), fuses) - matrices.begin();
    parts.push_back(fused_linear(product, matrices.first(count), runtime));
    matrices = matrices.subspan(count);
  }
  return side_by_side(std::move(parts));
}

}  // namespace bitfold
