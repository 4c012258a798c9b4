#include <cstring>

#include "backends/cuda/held_weights.h"
#include "backends/cuda/uploading.h"
#include "base/float16.h"
#include "weights/bit_fields.h"

namespace bitfold::cuda {
namespace {

using device::Coding;
using rowwise::Codes;

bool has_groups_of(size_t columns, const device::Scheme& scheme) {
  return scheme.blocks.group_columns % columns == 0 || scheme.blocks.group_columns >= scheme.input.columns();
}

Codes codes_of(const device::Scheme& scheme) {
  const bool has_two_bits = scheme.bits <= 2;
  switch (scheme.coding) {
    case Coding::Vectors:
      return Codes::Vectors;
    case Coding::Table:
      return has_two_bits ? Codes::Table2 : Codes::Table4;
    case Coding::Blocks:
      if (has_groups_of(rowwise::kWideGroup, scheme)) return has_two_bits ? Codes::Affine2 : Codes::Affine4;
      return has_two_bits ? Codes::NarrowAffine2 : Codes::NarrowAffine4;
    default:
      return scheme.dtype == DType::I8      ? Codes::Bytes
             : is_dense_float(scheme.dtype) ? Codes::Halves
                                            : Codes::Float8;
  }
}

/// Writes a scale and a shift for each `held_columns` of a row. Returns what it has divided them by.
float pack_groups(const device::Blocks& blocks, const BlockRow& row, size_t held_columns, size_t count,
                  uint32_t* held) {
  std::vector<float> scales(count);
  std::vector<float> shifts(count);
  for (size_t i = 0; i < count; ++i) {
    const size_t column = std::min(i * held_columns, row.codes.size() - 1);
    const size_t group = column / blocks.group_columns;
    const size_t block = column / blocks.block_columns;
    scales[i] = row.scales[block] * static_cast<float>(row.multipliers[group]);
    shifts[i] = (blocks.has_mins ? row.mins[block] * static_cast<float>(row.min_multipliers[group]) : 0) -
                scales[i] * static_cast<float>(blocks.lowest);
  }
  const float unit = unit_for(std::max(peak_of(scales), peak_of(shifts)));
  for (size_t i = 0; i < count; ++i)
    held[i * kTileRows] =
        Float16::from(scales[i] / unit).bits | uint32_t{Float16::from(shifts[i] / unit).bits} << 16;
  return unit;
}

}  // namespace

bool HeldWeights::fits_rowwise(const device::Scheme& scheme) {
  return scheme.coding != Coding::Blocks ||
         (scheme.bits <= 4 && !scheme.blocks.has_table && has_groups_of(rowwise::kNarrowGroup, scheme));
}

void HeldWeights::hold_rowwise(Gpu& gpu, std::span<const device::Matrix> matrices,
                               std::span<RowTerms> terms) {
  const device::Scheme& scheme = matrices.front().scheme;
  const Codes codes = weights_.rowwise.codes = codes_of(scheme);
  if (codes == Codes::Float8) hold_float8(scheme.dtype, terms);
  if (scheme.coding == Coding::Table || scheme.coding == Coding::Blocks)
    hold_rowwise_codes(gpu, matrices, terms);
  if (codes != Codes::Vectors) return;
  hold_codebooks(gpu, matrices.front().codebooks, terms);
  hold_rowwise_fields(gpu, matrices.front());
}

void HeldWeights::hold_rowwise_codes(Gpu& gpu, std::span<const device::Matrix> matrices,
                                     std::span<RowTerms> terms) {
  const device::Scheme& scheme = matrices.front().scheme;
  const size_t bits = scheme.bits <= 2 ? 2 : 4;
  const size_t columns = round_up(scheme.input.columns(), 8 * rowwise::kChunkBytes / bits);
  const size_t row_bytes = weights_.rowwise.row_bytes = columns * bits / 8;
  weights_.columns = static_cast<int>(columns);
  std::memcpy(weights_.table, scheme.table.data(), sizeof weights_.table);
  codes_ = gpu.allocate<std::byte>(padded_rows() * row_bytes);

  const bool has_groups = scheme.coding == Coding::Blocks;
  const size_t group_columns =
      has_groups_of(rowwise::kWideGroup, scheme) ? rowwise::kWideGroup : rowwise::kNarrowGroup;
  const size_t row_groups = columns / group_columns;
  std::vector<uint32_t> groups(has_groups ? padded_rows() * row_groups : 0);
  const auto read = [&](size_t row, std::byte* target) {
    const auto [matrix, index] = find_row(matrices, row);
    if (!has_groups) return matrix.read_row(index, {target, scheme.input.columns()});
    const BlockRow blocks = matrix.read_blocks(index);
    std::memcpy(target, blocks.codes.data(), blocks.codes.size());
    terms[row].scale *= pack_groups(scheme.blocks, blocks, group_columns, row_groups,
                                    &groups[rowwise::first_group(row, row_groups)]);
  };
  read_slabs(gpu.host(), terms.size(), columns, read, [&](size_t first, MatrixView<const std::byte> slab) {
    rowwise::pack(gpu, weights_, gpu.upload(std::span(slab.data, slab.rows * columns)).data(), slab.rows,
                  codes_.data() + first * row_bytes);
  });
  groups_ = gpu.upload(groups);
  weights_.rowwise.groups = groups_.data();
}

void HeldWeights::hold_rowwise_fields(Gpu& gpu, const device::Matrix& matrix) {
  const size_t bits = matrix.codebooks.centroid_bits + matrix.codebooks.residual_bits;
  const size_t columns = round_up(matrix.scheme.input.columns(), kWarpLanes);
  const size_t words = columns / 32 * bits + 2;  // reading a field takes the word after it too
  const size_t row_bytes = weights_.rowwise.row_bytes = words * sizeof(uint32_t);
  weights_.rowwise.field_bits = static_cast<int>(bits);
  weights_.columns = static_cast<int>(columns);
  const size_t vector_rows = ceil_div(matrix.rows, matrix.codebooks.vector_len);
  codes_ = gpu.allocate<std::byte>(vector_rows * row_bytes);
  upload_rows(gpu, vector_rows, row_bytes, codes_.data(), [&](size_t row, std::byte* target) {
    std::vector<uint32_t> fields(matrix.scheme.input.columns());
    std::vector<uint32_t> stream(words);
    matrix.read_fields(row, fields);
    for (size_t i = 0; i < fields.size(); ++i) write_field(stream.data(), i, bits, fields[i]);
    std::memcpy(target, stream.data(), row_bytes);
  });
}

}  // namespace bitfold::cuda
