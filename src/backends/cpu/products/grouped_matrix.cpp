#include "backends/cpu/products/grouped_matrix.h"

#include <algorithm>
#include <cstring>

#include "base/weight_buffer.h"

namespace bitfold {
namespace {

/// Moves each group of a row to its padded place. Padding meets zero activations, so any code will do there.
void spread_groups(std::span<uint8_t> codes, const Grouping& grouping) {
  if (grouping.padded_group() == grouping.group_columns) return;
  for (size_t group = grouping.groups; group-- > 1;) {
    const uint8_t* source = &codes[group * grouping.group_columns];
    std::copy_backward(source, source + grouping.group_columns,
                       &codes[group * grouping.padded_group()] + grouping.group_columns);
  }
}

bool has_signed_bytes(Isa isa) { return integer_kernels(isa).byte_products != ByteProducts::UnsignedWeights; }

Coding coding_of(const BlockLayout& layout) {
  return layout.is_consecutive() ? plain_coding(layout.bits()) : Coding::Table4;
}

}  // namespace

bool GroupedMatrix::takes(const BlockLayout& layout) {
  return layout.group_columns >= kBlockColumns || has_half_blocks(coding_of(layout));
}

GroupedMatrix::GroupedMatrix(const Layout& layout, RowReader read_row, std::vector<float> bias,
                             Runtime& runtime)
    : rows_(layout.rows),
      grouping_{layout.columns / layout.group_columns, layout.group_columns, plain_coding(layout.bits)},
      factors_{.type = layout.factor_type},
      bias_(std::move(bias)),
      panels_(weight_buffer<uint8_t>(ceil_div(rows_, kPanelRows) * panel_bytes(), runtime.pool)) {
  bias_.resize(round_up(rows_, kPanelRows));
  const bool flips_top_bits = layout.bits == 8 && has_signed_bytes(runtime.isa);
  if (flips_top_bits) factors_.zero = INT8_MIN;
  const size_t groups = grouping_.groups;

  runtime.pool.for_each_run(rows_, kPanelRows, [&](size_t first_row, size_t count) {
    std::vector<uint8_t> padded(kPanelRows * grouping_.padded_columns());
    std::vector<float> row_factors(2 * groups);
    Matrix factors(groups, 2 * kPanelRows);
    const MatrixView<uint8_t> codes{padded.data(), kPanelRows, grouping_.padded_columns()};
    for (size_t i = 0; i < count; ++i) {
      const Row row{codes.row(i).first(layout.columns), std::span(row_factors).first(groups),
                    std::span(row_factors).last(groups)};
      read_row(first_row + i, row);
      if (flips_top_bits) flip_top_bits(row.codes);
      spread_groups(codes.row(i), grouping_);
      for (size_t group = 0; group < groups; ++group) {
        factors.row(group)[i] = row.scales[group];
        factors.row(group)[kPanelRows + i] = row.shifts[group];
      }
    }
    uint8_t* panel = &panels_[first_row / kPanelRows * panel_bytes()];
    narrow(factors_.type, factors.values(), reinterpret_cast<std::byte*>(panel));
    integer_kernels(runtime.isa).pack_panel(codes, grouping_.coding, panel + factor_bytes());
  });
}

GroupedMatrix::GroupedMatrix(const CodedMatrix& matrix, Runtime& runtime)
    : rows_(matrix.rows), bias_(matrix.bias) {
  const BlockTerm& term = *matrix.only_term<BlockTerm>();
  const BlockLayout& layout = term.layout;
  bias_.resize(round_up(rows_, kPanelRows));
  grouping_ = {matrix.columns() / layout.group_columns, layout.group_columns, coding_of(layout),
               std::min(layout.group_columns, kBlockColumns)};
  factors_ = {layout.scale_type, layout.groups_per_block(), layout.has_mins, layout.multiplier_bits, 0,
              layout.unit};

  const bool is_signed = has_signed_bytes(runtime.isa);
  const bool flips_top_bits = layout.bits() == 8 && is_signed;
  if (grouping_.coding == Coding::Table4) {
    const int zero = is_signed ? 0 : -INT8_MIN;
    factors_.zero = static_cast<float>(zero);
    std::ranges::transform(layout.levels, table_.begin(),
                           [&](int level) { return static_cast<uint8_t>(level + zero); });
  } else {
    factors_.zero = static_cast<float>((flips_top_bits ? INT8_MIN : 0) - layout.levels.front());
  }

  if (term.expand_row) {
    expand_row_ = term.expand_row;
    owner_ = matrix.owner;
    return;
  }
  panels_ = weight_buffer<uint8_t>(ceil_div(rows_, kPanelRows) * panel_bytes(), runtime.pool);
  // In slabs, so that a large table and its copy are never both in memory.
  constexpr size_t kSlabRows = 4096;
  for (size_t slab = 0; slab < rows_; slab += kSlabRows) {
    runtime.pool.for_each_run(std::min(kSlabRows, rows_ - slab), kPanelRows, [&](size_t first, size_t count) {
      pack_blocks(term, flips_top_bits, slab + first, count, runtime.isa);
    });
    if (matrix.release) matrix.release();
  }
}

void GroupedMatrix::pack_blocks(const BlockTerm& term, bool flips_top_bits, size_t first_row, size_t count,
                                Isa isa) {
  const size_t columns = grouping_.padded_columns();
  const size_t per_group = factors_.per_group();
  const size_t bits = factors_.multiplier_bits;
  BlockRow row(term.layout, columns);
  std::vector<uint8_t> codes(kPanelRows * columns);
  Matrix floats(row.scales.size() * per_group, kPanelRows);
  std::vector<uint32_t> multipliers((factor_bytes() - factors_.float_bytes(grouping_.groups)) /
                                    sizeof(uint32_t));
  for (size_t i = 0; i < count; ++i) {
    term.read_row(first_row + i, row);
    if (flips_top_bits) flip_top_bits(row.codes);
    std::ranges::copy(row.codes, &codes[i * columns]);
    for (size_t block = 0; block < row.scales.size(); ++block) {
      floats.row(block * per_group)[i] = row.scales[block];
      if (factors_.has_mins) floats.row(2 * block + 1)[i] = row.mins[block];
    }
    const auto put = [&](size_t field, int8_t value) {
      multipliers[field * bits / 32 * kPanelRows + i] |= uint32_t{static_cast<uint8_t>(value)}
                                                         << field * bits % 32;
    };
    for (size_t group = 0; bits > 0 && group < grouping_.groups; ++group) {
      put(group * per_group, row.multipliers[group]);
      if (factors_.has_mins) put(2 * group + 1, row.min_multipliers[group]);
    }
  }
  uint8_t* panel = &panels_[first_row / kPanelRows * panel_bytes()];
  narrow(factors_.type, floats.values(), reinterpret_cast<std::byte*>(panel));
  std::ranges::copy(std::as_bytes(std::span(multipliers)),
                    reinterpret_cast<std::byte*>(panel) + factors_.float_bytes(grouping_.groups));
  integer_kernels(isa).pack_panel({codes.data(), kPanelRows, columns}, grouping_.coding,
                                  panel + factor_bytes());
}

/// A WordRow is one row's share of a panel's lines.
const uint8_t* GroupedMatrix::expand(size_t first_row, size_t count) const {
  thread_local Buffer<uint8_t> buffer;
  uint8_t* panels = buffer.scratch(ceil_div(count, kPanelRows) * panel_bytes()).data();
  const size_t float_bytes = factors_.float_bytes(grouping_.groups);
  for (size_t row = 0; row < count; ++row) {
    uint8_t* panel = panels + row / kPanelRows * panel_bytes();
    const size_t lane = row % kPanelRows;
    expand_row_(first_row + row, {reinterpret_cast<uint32_t*>(panel + factor_bytes()) + lane,
                                  reinterpret_cast<uint32_t*>(panel + float_bytes) + lane,
                                  reinterpret_cast<Float16*>(panel) + lane, kPanelRows});
  }
  return panels;
}

GroupedPanels GroupedMatrix::panels(size_t first_row, size_t count) const {
  const uint8_t* data =
      expand_row_ ? expand(first_row, count) : &panels_[first_row / kPanelRows * panel_bytes()];
  return {grouping_, data, panel_bytes(), factors_, table_.data(), &bias_[first_row], count};
}

}  // namespace bitfold
