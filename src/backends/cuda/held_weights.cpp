#include "backends/cuda/held_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cuda/held_input.h"
#include "backends/cuda/pack_tiles.h"
#include "backends/cuda/uploading.h"
#include "base/float16.h"

namespace bitfold::cuda {
namespace {

using device::Coding;

Layout layout_of(const device::Scheme& scheme) {
  if (scheme.coding == Coding::Vectors) return Layout::Vectors;
  if (scheme.coding != Coding::Plain) return Layout::Tiles;
  if (is_dense_float(scheme.dtype)) return Layout::Halves;
  return scheme.dtype == DType::I8 && scheme.input.gives_bytes() ? Layout::Bytes : Layout::Tiles;
}

/// From how many tokens on the sparse product beats the dense one, or 0 if it never does. On an H200 that
/// takes 2:4 and a large batch. For earlier GPUs, this follows SlideSparse's own results on an A100.
size_t fewest_sparse_tokens(int capability, size_t slid_group) {
  if (slid_group == 0) return 0;
  return capability < 90 ? 512 : slid_group == 4 ? 3072 : 0;
}

std::vector<RowTerms> terms_of(std::span<const device::Matrix> matrices) {
  const auto value = [](const std::vector<float>& values, size_t row, float fallback) {
    return values.empty() ? fallback : values[row];
  };
  std::vector<RowTerms> terms;
  for (const device::Matrix& matrix : matrices) {
    for (size_t row = 0; row < matrix.rows; ++row) {
      terms.push_back({value(matrix.scales, row, 1), value(matrix.offsets, row, 0),
                       value(matrix.bias, row, 0), matrix.output_scale});
    }
  }
  return terms;
}

}  // namespace

HeldWeights::HeldWeights(Gpu& gpu, std::span<const device::Matrix> matrices) {
  const device::Scheme& scheme = matrices.front().scheme;
  std::vector<RowTerms> terms = terms_of(matrices);
  const Layout layout =
      !gpu.traits().prefers_tiles && fits_rowwise(scheme) ? Layout::Rowwise : layout_of(scheme);
  weights_ = {.layout = layout, .rows = static_cast<int>(terms.size())};
  if (layout == Layout::Rowwise) hold_rowwise(gpu, matrices, terms);
  if (layout == Layout::Tiles) hold_tiles(gpu, matrices, terms);
  if (layout == Layout::Vectors) {
    hold_codebooks(gpu, matrices.front().codebooks, terms);
    hold_fields(gpu, matrices.front());
  }
  terms_ = gpu.upload(terms);
  outputs_.terms = terms_.data();
  outputs_.rounds = scheme.output_codes.has_value();
  if (scheme.output_codes) outputs_.grid = grid_of(*scheme.output_codes);
  if (scheme.coding == Coding::Plain && layout != Layout::Tiles) hold_rows(gpu, matrices);
  weights_.codes = codes_.data();
  fewest_sparse_tokens_ = fewest_sparse_tokens(gpu.traits().capability, scheme.slid_group);
  if (fewest_sparse_tokens_ > 0 && gpu.has_sparse_product()) hold_sparse(gpu, matrices);
  gpu.finish();
}

void HeldWeights::hold_float8(DType dtype, std::span<RowTerms> terms) {
  const bool is_e5m2 = dtype == DType::F8_E5M2;
  weights_.float8_shift = is_e5m2 ? 8 : 7;
  weights_.float8_mask = is_e5m2 ? 0xFF00FF00 : 0xBF80BF80;
  constexpr int kHalfMinExponent = -14;
  for (RowTerms& row : terms)
    row.scale = std::ldexp(row.scale, grid_of(dtype).min_exponent - kHalfMinExponent);
}

void HeldWeights::hold_tiles(Gpu& gpu, std::span<const device::Matrix> matrices, std::span<RowTerms> terms) {
  const device::Scheme& scheme = matrices.front().scheme;
  const std::optional<TileCoding> found = tile_coding_for(scheme);
  if (!found)
    gpu.host().fail("the model has blocks of a shape that runs only on the CPU", "use --device cpu");
  const TileCoding& coding = weights_.coding = *found;
  const size_t columns = scheme.input.columns();
  weights_.columns = static_cast<int>(round_up(columns, kChunkColumns));
  const HeldTable table(coding, scheme.table);
  std::memcpy(weights_.table, table.entries.data(), sizeof weights_.table);
  if (coding.levels == Levels::Float8) hold_float8(scheme.dtype, terms);

  const size_t tile_bytes = ceil_div(columns, kChunkColumns) * coding.chunk_bytes();
  codes_ = gpu.allocate<std::byte>(padded_rows() / kTileRows * tile_bytes);
  upload_rows(
      gpu, ceil_div(terms.size(), kTileRows), tile_bytes, codes_.data(), [&](size_t tile, std::byte* target) {
        std::vector<uint8_t> codes(columns);
        for (size_t row = tile * kTileRows; row < std::min((tile + 1) * kTileRows, terms.size()); ++row) {
          const auto [matrix, index] = find_row(matrices, row);
          if (scheme.coding == Coding::Blocks) {
            BlockRow blocks = matrix.read_blocks(index);
            terms[row].scale *= pack_factors(coding, scheme, blocks, row % kTileRows, target);
            codes = std::move(blocks.codes);
          } else {
            matrix.read_row(index, std::as_writable_bytes(std::span(codes)));
          }
          table.renumber(codes);
          pack_codes(coding, codes, row % kTileRows, target);
        }
      });
}

void HeldWeights::hold_codebooks(Gpu& gpu, const device::Codebooks& codebooks, std::span<RowTerms> terms) {
  const size_t length = codebooks.vector_len;
  const size_t slice_rows = length <= 4 && weights_.layout == Layout::Vectors ? 4 : 8;
  const size_t slices = ceil_div(length, slice_rows);
  const float unit = unit_for(std::max(peak_of(codebooks.centroids), peak_of(codebooks.residuals)));
  for (RowTerms& row : terms) row.scale *= unit;
  const auto hold = [&](const std::vector<float>& values) {
    const size_t entries = values.size() / length;
    std::vector<uint16_t> halves(slices * std::max<size_t>(entries, 1) * slice_rows);
    for (size_t entry = 0; entry < entries; ++entry) {
      for (size_t i = 0; i < length; ++i) {
        halves[(i / slice_rows * entries + entry) * slice_rows + i % slice_rows] =
            Float16::from(values[entry * length + i] / unit).bits;
      }
    }
    return gpu.upload(halves);
  };
  centroids_ = hold(codebooks.centroids);
  residuals_ = hold(codebooks.residuals);
  const auto field_words =
      static_cast<int>(ceil_div(kLaneFields * (codebooks.centroid_bits + codebooks.residual_bits), 32));
  weights_.vectors = {.length = static_cast<int>(length),
                      .slice_rows = static_cast<int>(slice_rows),
                      .slices = static_cast<int>(slices),
                      .lane_words = std::max(field_words, kFewestFieldWords),
                      .centroid_bits = static_cast<int>(codebooks.centroid_bits),
                      .residual_count = static_cast<int>(residuals_.size() / (slices * slice_rows)),
                      .centroids = reinterpret_cast<const std::byte*>(centroids_.data()),
                      .residuals = reinterpret_cast<const std::byte*>(residuals_.data())};
}

void HeldWeights::hold_fields(Gpu& gpu, const device::Matrix& matrix) {
  const size_t columns = matrix.scheme.input.columns();
  weights_.columns = static_cast<int>(round_up(columns, kVectorChunkColumns));
  const int lane_words = weights_.vectors.lane_words;
  const size_t vector_rows = ceil_div(matrix.rows, matrix.codebooks.vector_len);
  const size_t tiles = ceil_div(vector_rows, kTileVectors);
  const size_t tile_bytes =
      ceil_div(columns, kVectorChunkColumns) * kWarpLanes * lane_words * sizeof(uint32_t);
  codes_ = gpu.allocate<std::byte>(tiles * tile_bytes);
  upload_rows(gpu, tiles, tile_bytes, codes_.data(), [&](size_t tile, std::byte* target) {
    std::vector<uint32_t> fields(columns);
    for (size_t row = tile * kTileVectors; row < std::min((tile + 1) * kTileVectors, vector_rows); ++row) {
      matrix.read_fields(row, fields);
      pack_fields(lane_words, fields, row % kTileVectors, target);
    }
  });
}

void HeldWeights::hold_rows(Gpu& gpu, std::span<const device::Matrix> matrices) {
  const device::Scheme& scheme = matrices.front().scheme;
  const size_t held_bytes = is_dense_float(scheme.dtype) ? 2 : 1;
  const size_t stored_bytes = scheme.dtype == DType::F32 ? 4 : held_bytes;
  const size_t columns = round_up(scheme.input.columns(), kRowChunkBytes / held_bytes);
  weights_.columns = static_cast<int>(columns);
  weights_.rowwise.row_bytes = columns * held_bytes;
  codes_ = gpu.allocate<std::byte>(padded_rows() * columns * held_bytes);
  const auto read = [&](size_t row, std::byte* target) {
    const auto [matrix, index] = find_row(matrices, row);
    matrix.read_row(index, {target, scheme.input.columns() * stored_bytes});
  };
  if (held_bytes == 1) return upload_rows(gpu, weights_.rows, columns, codes_.data(), read);
  read_slabs(gpu.host(), weights_.rows, columns * stored_bytes, read,
             [&](size_t first, MatrixView<const std::byte> slab) {
               const Buffer<std::byte> stored = gpu.upload(std::span(slab.data, slab.rows * slab.columns));
               pack_halves(gpu, scheme.dtype, {stored.data(), slab.rows, slab.columns},
                           codes_.data() + first * columns * held_bytes, terms_.data() + first);
             });
}

void HeldWeights::hold_sparse(Gpu& gpu, std::span<const device::Matrix> matrices) {
  constexpr size_t kFastestMultiple = 128;
  const device::Scheme& scheme = matrices.front().scheme;
  slid_group_ = scheme.slid_group;
  slid_columns_ =
      round_up(ceil_div(scheme.input.columns(), slid_group_) * (2 * slid_group_ - 4), kFastestMultiple);
  auto slid = gpu.allocate<std::byte>(padded_rows() * slid_columns_);
  upload_rows(gpu, weights_.rows, slid_columns_, slid.data(), [&](size_t row, std::byte* target) {
    const auto [matrix, index] = find_row(matrices, row);
    matrix.read_slid_row(index, {target, slid_columns_});
  });
  sparse_ = gpu.compress(slid.data(), padded_rows(), slid_columns_);
}

}  // namespace bitfold::cuda
