#include "weights/decode.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "weights/bit_fields.h"
#include "weights/codes.h"

namespace bitfold {
namespace {

void decode(const FloatTerm& term, size_t first_row, Floats rows) {
  std::vector<std::byte> elements(rows.columns * dtype_size(term.dtype));
  for (size_t row = 0; row < rows.rows; ++row) {
    term.read_row(first_row + row, elements);
    widen_codes(term.dtype, elements.data(), rows.row(row));
  }
}

void decode(const TableTerm& term, size_t first_row, Floats rows) {
  const float* centroids = term.codebook->centroids.data();
  std::vector<uint8_t> codes(rows.columns);
  for (size_t row = 0; row < rows.rows; ++row) {
    term.read_codes(first_row + row, codes);
    std::ranges::transform(codes, rows.row(row).begin(), [&](uint8_t code) { return centroids[code]; });
  }
}

void decode(const AffineTerm& term, size_t first_row, Floats rows) {
  std::vector<uint8_t> codes(rows.columns);
  std::vector<float> scales(ceil_div(rows.columns, term.group_columns));
  std::vector<float> shifts(scales.size());
  for (size_t row = 0; row < rows.rows; ++row) {
    term.read_codes(first_row + row, codes);
    term.read_factors(first_row + row, scales, shifts);
    float* weights = rows.row(row).data();
    for (size_t group = 0; group < scales.size(); ++group) {
      const float scale = scales[group];
      const float shift = shifts[group];
      const size_t end = std::min((group + 1) * term.group_columns, rows.columns);
#pragma omp simd
      for (size_t i = group * term.group_columns; i < end; ++i)
        weights[i] = scale * static_cast<float>(codes[i]) - shift;
    }
  }
}

void decode(const BlockTerm& term, size_t first_row, Floats rows) {
  const BlockLayout& layout = term.layout;
  BlockRow stored(layout, rows.columns);
  for (size_t row = 0; row < rows.rows; ++row) {
    term.read_row(first_row + row, stored);
    stored.decode(layout, rows.row(row));
  }
}

void decode(const VectorTerm& term, size_t first_row, Floats rows) {
  std::vector<uint32_t> fields(rows.columns);
  for (size_t row = first_row; row < first_row + rows.rows; ++row) {
    const size_t element = row % term.vector_len;
    if (row == first_row || element == 0) term.read_fields(row / term.vector_len, fields);
    std::ranges::transform(fields, rows.row(row - first_row).begin(), [&](uint32_t field) {
      const float centroid =
          term.centroids[(field & low_bits(term.centroid_bits)) * term.vector_len + element];
      if (term.residuals.empty()) return centroid;
      return centroid + term.residuals[(field >> term.centroid_bits) * term.vector_len + element];
    });
  }
}

}  // namespace

void decode_terms(const CodedMatrix& matrix, size_t first_row, Floats rows) {
  size_t first_column = 0;
  for (const Term& term : matrix.terms) {
    const Floats part = rows.slice_columns(first_column, term.columns);
    std::visit([&](const auto& codes) { decode(codes, first_row, part); }, term.codes);
    first_column += term.columns;
  }
  if (matrix.scales.empty()) return;
  for (size_t row = 0; row < rows.rows; ++row) {
    const float scale = matrix.scales[first_row + row];
    float* weights = rows.row(row).data();
#pragma omp simd
    for (size_t i = 0; i < rows.columns; ++i) weights[i] *= scale;
  }
}

void decode_rows(const CodedMatrix& matrix, size_t first_row, Floats rows) {
  static const Isa isa = default_isa();  // they all give the same bits
  decode_terms(matrix, first_row, rows);
  std::vector<float> columns;
  for (size_t row = 0; row < rows.rows; ++row) {
    const std::span<float> weights = rows.row(row);
    if (matrix.input.transform) {
      columns.assign(weights.begin(), weights.end());
      matrix.input.transform->apply_transposed(columns, weights, isa);
    }
    for (size_t i = 0; i < matrix.feature_offsets.size(); ++i) {
      weights[i] += matrix.row_offsets[first_row + row] * matrix.feature_offsets[i];
    }
  }
}

Matrix decode_all(const CodedMatrix& matrix, ThreadPool& pool) {
  Matrix weights(matrix.rows, matrix.columns());
  pool.for_each_run(matrix.rows, kDecodedRowsPerTask, [&](size_t first, size_t count) {
    decode_rows(matrix, first, weights.view().slice_rows(first, count));
  });
  return weights;
}

}  // namespace bitfold
