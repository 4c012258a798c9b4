#include "backends/cuda/held_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cuda/held_input.h"
#include "base/float16.h"

namespace bitfold::cuda {
namespace {

using device::Coding;

Layout layout_of(const device::Scheme& scheme) {
  const bool wide = scheme.group_columns % kWideGroup == 0 || scheme.group_columns >= scheme.input.columns();
  switch (scheme.coding) {
    case Coding::Vectors:
      return Layout::Vectors;
    case Coding::Blocks:
      return Layout::Blocks;
    case Coding::Table:
      return scheme.bits == 4 ? Layout::Table4 : Layout::Table2;
    case Coding::Affine:
      if (wide) return scheme.bits == 4 ? Layout::Affine4 : Layout::Affine2;
      return scheme.bits == 4 ? Layout::NarrowAffine4 : Layout::NarrowAffine2;
    default:
      return scheme.dtype == DType::I8      ? Layout::Bytes
             : is_dense_float(scheme.dtype) ? Layout::Halves
                                            : Layout::Float8;
  }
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

float peak_of(std::span<const float> values) {
  float peak = 0;
  for (const float value : values) peak = std::max(peak, std::abs(value));
  return peak;
}

/// A power of two. Values up to `peak`, divided by it, and sums of 16 of them, fit a half with ease.
float unit_for(float peak) { return std::ldexp(1.0F, std::max(std::ilogb(peak), -100) - 10); }

/// Reads `rows` rows, padded with zeros from `bytes` to `stride`, and hands them to `consume` in slabs.
void read_slabs(const device::Host& host, const device::RowReader& read_row, size_t rows, size_t bytes,
                size_t stride, FunctionRef<void(MatrixView<const std::byte> slab)> consume) {
  constexpr size_t kSlabBytes = size_t{16} << 20;
  constexpr size_t kTaskRows = 16;
  const size_t slab_rows = std::min(rows, ceil_div(kSlabBytes, stride));
  std::vector<std::byte> slab(slab_rows * stride);
  for (size_t first = 0; first < rows; first += slab_rows) {
    const size_t count = std::min(slab_rows, rows - first);
    host.for_each(ceil_div(count, kTaskRows), [&](size_t task) {
      for (size_t row = task * kTaskRows; row < std::min(count, (task + 1) * kTaskRows); ++row) {
        read_row(first + row, {&slab[row * stride], bytes});
      }
    });
    consume({slab.data(), count, stride});
  }
}

}  // namespace

HeldWeights::HeldWeights(Gpu& gpu, std::span<const device::Matrix> matrices) {
  const device::Scheme& scheme = matrices.front().scheme;
  std::vector<RowTerms> terms = terms_of(matrices);
  const Layout layout = layout_of(scheme);
  weights_ = {.layout = layout, .rows = static_cast<int>(terms.size())};
  if (layout == Layout::Vectors) {
    hold_codebooks(gpu, matrices.front().codebooks, terms);
    weights_.columns = static_cast<int>(round_up(scheme.input.columns(), 32));
    // Reading a field takes the word after it too.
    weights_.row_bytes = (weights_.columns / 32 * weights_.vectors.field_bits + 2) * sizeof(uint32_t);
  } else if (layout == Layout::Blocks) {
    weights_.blocks = scheme.blocks;
    weights_.columns = static_cast<int>(scheme.input.columns());
    weights_.row_bytes = scheme.blocks.row_bytes(weights_.columns);
  } else {
    const size_t bits = scheme.coding != Coding::Plain ? scheme.bits : layout == Layout::Halves ? 16 : 8;
    weights_.columns = static_cast<int>(round_up(scheme.input.columns(), 8 * kChunkBytes / bits));
    weights_.row_bytes = weights_.columns * bits / 8;
  }
  std::memcpy(weights_.table, scheme.table.data(), sizeof weights_.table);
  if (layout == Layout::Float8) hold_float8(scheme.dtype, terms);
  if (scheme.coding == Coding::Affine) hold_groups(gpu, matrices, terms);

  terms_ = gpu.upload(terms);
  outputs_.terms = terms_.data();
  outputs_.rounds = scheme.output_codes.has_value();
  if (scheme.output_codes) outputs_.grid = grid_of(*scheme.output_codes);
  hold_codes(gpu, matrices);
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

void HeldWeights::hold_groups(Gpu& gpu, std::span<const device::Matrix> matrices, std::span<RowTerms> terms) {
  const device::Scheme& scheme = matrices.front().scheme;
  const bool wide = weights_.layout == Layout::Affine4 || weights_.layout == Layout::Affine2;
  const size_t held_columns = wide ? kWideGroup : kNarrowGroup;
  const size_t held_groups = weights_.columns / held_columns;
  const size_t stored_groups = ceil_div(scheme.input.columns(), scheme.group_columns);

  std::vector<uint32_t> groups(padded_rows() * held_groups);
  size_t first_row = 0;
  for (const device::Matrix& matrix : matrices) {
    gpu.host().for_each(matrix.rows, [&](size_t index) {
      const auto scales = std::span(matrix.group_scales).subspan(index * stored_groups, stored_groups);
      const auto shifts = std::span(matrix.group_shifts).subspan(index * stored_groups, stored_groups);
      const float unit = unit_for(std::max(peak_of(scales), peak_of(shifts)));
      const size_t row = first_row + index;
      terms[row].scale *= unit;
      uint32_t* held = &groups[first_group(row, held_groups)];
      for (size_t group = 0; group < held_groups; ++group) {
        const size_t stored = std::min(group * held_columns / scheme.group_columns, stored_groups - 1);
        held[group * kTileRows] = Float16::from(scales[stored] / unit).bits |
                                  uint32_t{Float16::from(shifts[stored] / unit).bits} << 16;
      }
    });
    first_row += matrix.rows;
  }
  groups_ = gpu.upload(groups);
  weights_.groups = groups_.data();
}

void HeldWeights::hold_codebooks(Gpu& gpu, const device::Codebooks& codebooks, std::span<RowTerms> terms) {
  const size_t length = codebooks.vector_len;
  const size_t slices = ceil_div(length, kSliceRows);
  const float unit = unit_for(std::max(peak_of(codebooks.centroids), peak_of(codebooks.residuals)));
  for (RowTerms& row : terms) row.scale *= unit;
  const auto hold = [&](const std::vector<float>& values) {
    const size_t entries = values.size() / length;
    std::vector<uint16_t> halves(slices * entries * kSliceRows);
    for (size_t entry = 0; entry < entries; ++entry) {
      for (size_t i = 0; i < length; ++i) {
        halves[(i / kSliceRows * entries + entry) * kSliceRows + i % kSliceRows] =
            Float16::from(values[entry * length + i] / unit).bits;
      }
    }
    return gpu.upload(halves);
  };
  centroids_ = hold(codebooks.centroids);
  residuals_ = hold(codebooks.residuals);
  weights_.vectors = {.length = static_cast<int>(length),
                      .slices = static_cast<int>(slices),
                      .centroid_bits = static_cast<int>(codebooks.centroid_bits),
                      .field_bits = static_cast<int>(codebooks.centroid_bits + codebooks.residual_bits),
                      .residual_count = static_cast<int>(codebooks.residuals.size() / length),
                      .centroids = reinterpret_cast<const std::byte*>(centroids_.data()),
                      .residuals = reinterpret_cast<const std::byte*>(residuals_.data())};
}

void HeldWeights::hold_codes(Gpu& gpu, std::span<const device::Matrix> matrices) {
  const device::Scheme& scheme = matrices.front().scheme;
  const bool is_vectors = weights_.layout == Layout::Vectors;
  const bool comes_packed = is_vectors || weights_.layout == Layout::Blocks;
  const bool is_halves = weights_.layout == Layout::Halves;
  const size_t element_bytes = !is_halves ? 1 : scheme.dtype == DType::F32 ? 4 : 2;
  const size_t stride = comes_packed ? weights_.row_bytes : weights_.columns * element_bytes;
  const size_t bytes = comes_packed ? stride : scheme.input.columns() * element_bytes;
  const size_t rows_together = is_vectors ? weights_.vectors.length : 1;
  codes_ = gpu.allocate<std::byte>(ceil_div(padded_rows(), rows_together) * weights_.row_bytes);
  weights_.codes = codes_.data();

  size_t next_row = 0;
  const auto hold_slab = [&](MatrixView<const std::byte> slab) {
    std::byte* target = codes_.data() + next_row * weights_.row_bytes;
    const std::span stored(slab.data, slab.rows * stride);
    if (is_halves) {
      pack_halves(gpu, scheme.dtype, {gpu.upload(stored).data(), slab.rows, stride}, target,
                  terms_.data() + next_row);
    } else if (stride != weights_.row_bytes) {
      pack_codes(gpu, weights_, gpu.upload(stored).data(), slab.rows, target);
    } else {
      gpu.copy(stored.data(), stored.size(), target);
    }
    next_row += slab.rows;
  };
  for (const device::Matrix& matrix : matrices) {
    read_slabs(gpu.host(), matrix.read_row, ceil_div(matrix.rows, rows_together), bytes, stride, hold_slab);
  }
}

void HeldWeights::hold_sparse(Gpu& gpu, std::span<const device::Matrix> matrices) {
  constexpr size_t kFastestMultiple = 128;
  const device::Scheme& scheme = matrices.front().scheme;
  slid_group_ = scheme.slid_group;
  slid_columns_ =
      round_up(ceil_div(scheme.input.columns(), slid_group_) * (2 * slid_group_ - 4), kFastestMultiple);
  auto slid = gpu.allocate<std::byte>(padded_rows() * slid_columns_);
  std::byte* target = slid.data();
  for (const device::Matrix& matrix : matrices) {
    read_slabs(gpu.host(), matrix.read_slid_row, matrix.rows, slid_columns_, slid_columns_,
               [&](MatrixView<const std::byte> slab) {
                 gpu.copy(slab.data, slab.rows * slid_columns_, target);
                 target += slab.rows * slid_columns_;
               });
  }
  sparse_ = gpu.compress(slid.data(), padded_rows(), slid_columns_);
}

}  // namespace bitfold::cuda
