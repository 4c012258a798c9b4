#include "backends/cpu/products/grouped_matrix.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/products/compact_codes.h"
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
  return (layout.group_columns >= kBlockColumns || has_half_blocks(coding_of(layout))) &&
         std::has_single_bit(layout.groups_per_block()) && (layout.multiplier_bits != 4 || layout.has_mins);
}

GroupedMatrix::GroupedMatrix(const Layout& layout, RowReader read_row, std::vector<float> bias,
                             Runtime& runtime)
    : rows_(layout.rows),
      grouping_{layout.columns / layout.group_columns,
                layout.group_columns,
                plain_coding(layout.bits),
                {.type = layout.factor_type}},
      bias_(std::move(bias)),
      panels_(weight_buffer<uint8_t>(ceil_div(rows_, kPanelRows) * grouping_.panel_bytes(), runtime.pool)) {
  bias_.resize(round_up(rows_, kPanelRows));
  const bool flips_top_bits = layout.bits == 8 && has_signed_bytes(runtime.isa);
  if (flips_top_bits) grouping_.factors.zero = INT8_MIN;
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
    pack_panel(codes, factors, nullptr, first_row, runtime.isa);
  });
}

GroupedMatrix::GroupedMatrix(const CodedMatrix& matrix, Runtime& runtime)
    : rows_(matrix.rows), bias_(matrix.bias) {
  const BlockTerm& term = *matrix.only_term<BlockTerm>();
  const BlockLayout& layout = term.layout;
  bias_.resize(round_up(rows_, kPanelRows));
  grouping_ = {
      matrix.columns() / layout.group_columns,
      layout.group_columns,
      coding_of(layout),
      {layout.scale_type, layout.groups_per_block(), layout.has_mins, layout.multiplier_bits, 0, layout.unit},
      std::min(layout.group_columns, kBlockColumns)};

  const bool is_signed = has_signed_bytes(runtime.isa);
  const bool flips_top_bits = layout.bits() == 8 && is_signed;
  int32_t& zero = grouping_.factors.zero;
  if (grouping_.coding == Coding::Table4) {
    const auto [lowest, highest] = std::ranges::minmax(layout.levels);
    grouping_.table_bits = std::bit_width(static_cast<size_t>(highest - lowest));
    zero = grouping_.table_bits == 8 && is_signed ? 0 : -lowest;
    std::ranges::transform(layout.levels, table_.begin(),
                           [&](int level) { return static_cast<uint8_t>(level + zero); });
  } else {
    zero = (flips_top_bits ? INT8_MIN : 0) - layout.levels.front();
  }

  std::unique_ptr<CompactCodes> compact;
  if (term.is_compact()) {
    compact = std::make_unique<CompactCodes>(term, rows_, matrix.columns(), runtime);
    grouping_.factors.type = DType::F32;
  } else {
    panels_ = weight_buffer<uint8_t>(ceil_div(rows_, kPanelRows) * grouping_.panel_bytes(), runtime.pool);
  }
  // In slabs, so that a large table and its copy are never both in memory.
  constexpr size_t kSlabRows = 4096;
  for (size_t slab = 0; slab < rows_; slab += kSlabRows) {
    runtime.pool.for_each_run(std::min(kSlabRows, rows_ - slab), kPanelRows, [&](size_t first, size_t count) {
      if (!compact) return pack_blocks(term, flips_top_bits, slab + first, count, runtime.isa);
      BlockRow row(layout, matrix.columns());
      for (size_t i = slab + first; i < slab + first + count; ++i) {
        term.read_row(i, row);
        compact->pack_row(row, i);
      }
    });
    if (matrix.release) matrix.release();
  }
  held_ = std::move(compact);
}

GroupedMatrix::GroupedMatrix(size_t rows, const Grouping& grouping, std::unique_ptr<const HeldCodes> held)
    : rows_(rows), grouping_(grouping), bias_(round_up(rows, kPanelRows)), held_(std::move(held)) {}

void GroupedMatrix::pack_panel(MatrixView<const uint8_t> codes, const Matrix& floats,
                               const uint8_t* multipliers, size_t first_row, Isa isa) {
  const Factors& factors = grouping_.factors;
  const size_t line_bytes = grouping_.run_line_bytes();
  std::vector<uint8_t> narrowed(grouping_.runs() * factors.float_bytes());
  narrow(factors.type, floats.values(), reinterpret_cast<std::byte*>(narrowed.data()));
  thread_local Buffer<uint8_t> buffer;
  uint8_t* lines = buffer.scratch(grouping_.runs() * line_bytes).data();
  integer_kernels(isa).pack_panel(codes, grouping_.coding, lines);

  uint8_t* target = &panels_[first_row / kPanelRows * grouping_.panel_bytes()];
  const auto append = [&](const uint8_t* runs, size_t run, size_t bytes) {
    target = std::copy_n(runs + run * bytes, bytes, target);
  };
  for (size_t run = 0; run < grouping_.runs(); ++run) {
    append(narrowed.data(), run, factors.float_bytes());
    append(multipliers, run, factors.run_groups * factors.multiplier_bytes());
    append(lines, run, line_bytes);
  }
}

void GroupedMatrix::pack_blocks(const BlockTerm& term, bool flips_top_bits, size_t first_row, size_t count,
                                Isa isa) {
  const Factors& factors = grouping_.factors;
  const size_t columns = grouping_.padded_columns();
  BlockRow row(term.layout, columns);
  std::vector<uint8_t> codes(kPanelRows * columns);
  Matrix floats(grouping_.runs(), factors.per_group() * kPanelRows);
  std::vector<uint8_t> multipliers(grouping_.groups * factors.multiplier_bytes());
  for (size_t i = 0; i < count; ++i) {
    term.read_row(first_row + i, row);
    if (flips_top_bits) flip_top_bits(row.codes);
    std::ranges::copy(row.codes, &codes[i * columns]);
    for (size_t run = 0; run < floats.rows(); ++run) {
      floats.row(run)[i] = row.scales[run];
      if (factors.has_mins) floats.row(run)[kPanelRows + i] = row.mins[run];
    }
    for (size_t group = 0; !multipliers.empty() && group < grouping_.groups; ++group) {
      uint8_t* bytes = &multipliers[group * factors.multiplier_bytes() + i];
      const auto of_min = static_cast<uint8_t>(row.min_multipliers[group]);
      bytes[0] = static_cast<uint8_t>(row.multipliers[group]);
      if (factors.multiplier_bits == 4) {
        bytes[0] |= of_min << 4;
      } else if (factors.has_mins) {
        bytes[kPanelRows] = of_min;
      }
    }
  }
  pack_panel({codes.data(), kPanelRows, columns}, floats, multipliers.data(), first_row, isa);
}

GroupedPanels GroupedMatrix::panels(size_t first_row, size_t count) const {
  return {grouping_,     panels_.data(),    held_.get(), first_row / kPanelRows,
          table_.data(), &bias_[first_row], count};
}

}  // namespace bitfold
