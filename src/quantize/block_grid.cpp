#include "quantize/block_grid.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "backends/cpu/kernels/vector_kernels.h"
#include "base/round_to_dtype.h"
#include "bitfold/error.h"
#include "quantize/block_kernels.h"
#include "quantize/error_feedback.h"
#include "weights/decode.h"

namespace bitfold {
namespace {

constexpr float kDamping = 0.01F;
/// What each trial multiplies a row's scales by. The search has clipped them, and feedback may need them
/// wider.
constexpr std::array kStretches = {1.0F, 1.04F, 1.1F};

std::vector<BlockSearch::Level> levels_of(const BlockCoding& coding) {
  const bool is_lattice = coding.lattice.columns > 0;
  std::vector<BlockSearch::Level> levels;
  for (int code = 0; code < (is_lattice ? 8 : std::ssize(coding.layout.levels)); ++code) {
    const int level = coding.layout.levels[code];  // NOLINT(bugprone-signed-char-misuse): a number
    if (level >= (is_lattice ? 1 : coding.lowest_level) && level <= coding.highest_level)
      levels.push_back({static_cast<float>(level), code});
  }
  std::ranges::stable_sort(levels, {}, &BlockSearch::Level::value);
  return levels;
}

BlockSearch::Halves halves_of(uint32_t point, size_t columns, size_t base) {
  const auto number = [&](size_t first) {
    size_t value = 0;
    for (size_t column = first + columns / 2; column-- > first;)
      value = value * base + (point >> (column % 4 * 8 + column / 4 * 4) & 7);
    return static_cast<uint8_t>(value);
  };
  return {number(0), number(columns / 2)};
}

std::vector<float> peaks_of(const BlockSearch& search) {
  const std::vector<BlockSearch::Level>& levels = search.levels;
  std::vector<float> peaks;
  // From `last` outwards, in steps of the gap before it.
  const auto add = [&](float last, float before, float from, float to, float spacing) {
    peaks.push_back(last);
    for (int i = 0; i <= static_cast<int>((to - from) / spacing); ++i) {
      const float steps = from + spacing * static_cast<float>(i);
      const float peak = last + (last - before) * steps;
      if (steps != 0 && std::abs(peak) >= 1) peaks.push_back(peak);
    }
  };
  const float top = levels.back().value;
  const float below_top = levels.end()[-2].value;
  const BlockLayout& layout = search.coding.layout;
  if (!search.points.empty()) {
    add(top, below_top, -0.75F, 0.75F, 0.25F);
  } else if (!layout.is_consecutive()) {
    add(levels[0].value, levels[1].value, -0.75F, 0.75F, 0.25F);
    add(top, below_top, -0.5F, 0.75F, 0.25F);
  } else if (layout.bits() == 8) {
    peaks = {top, top - 1};  // clipping gains nothing, but another rounding may be luckier
  } else {
    add(levels[0].value, levels[1].value, -1, layout.group_columns > 32 ? 2.5F : 1, 0.25F);
  }
  return peaks;
}

/// What all of one matrix's rows share.
class BlockGrid final : public Grid {
 public:
  BlockGrid(const CodedMatrix& weights, const BlockCoding& coding, Isa isa, BlockSink sink)
      : weights_(weights), search_(coding), isa_(isa), sink_(sink) {}

  CellShape cell() const { return {.columns = search_.points.empty() ? 1 : kLatticeColumns}; }
  size_t trials() const override {
    return search_.coding.scales == BlockCoding::Scales::PowersOfTwo || layout().bits() == 8
               ? 1
               : kStretches.size();
  }
  std::unique_ptr<Strip> fit(size_t first_row, ConstFloats rows, std::span<const float> costs) override;

  void read(size_t first_row, Floats rows) const {
    decode_rows(weights_, first_row, rows);
    for (size_t row = 0; row < rows.rows; ++row) {
      if (std::isfinite(vector_kernels(isa_).magnitudes(rows.row(row)).total)) continue;
      throw Error(weights_.name,
                  fmt::format("row {} of its weight has a NaN or an infinity", first_row + row),
                  "download or save the model again");
    }
  }

  std::vector<BlockRow> nearest(ConstFloats rows, std::span<const float> costs) const {
    thread_local Buffer<float> scratch;
    std::vector<BlockRow> fitted(rows.rows, BlockRow(layout(), rows.columns));
    block_kernels(isa_).fit(search_, rows, costs.data(),
                            scratch.scratch(kMostLanes * layout().block_columns).data(), fitted.data());
    return fitted;
  }

  void store(size_t first_row, std::span<const BlockRow> rows) const {
    const auto is_finite = [](float value) { return std::isfinite(value); };
    for (const BlockRow& row : rows) {
      if (std::ranges::all_of(row.scales, is_finite) && std::ranges::all_of(row.mins, is_finite)) continue;
      throw Error(
          weights_.name,
          fmt::format("it has weights too large for scales of {}", torch_dtype_name(layout().scale_type)),
          "leave it dense with --exclude");
    }
    sink_(first_row, rows);
  }

 private:
  class BlockStrip;

  const BlockLayout& layout() const { return search_.coding.layout; }

  const CodedMatrix& weights_;
  BlockSearch search_;
  Isa isa_;
  BlockSink sink_;
};

class BlockGrid::BlockStrip final : public Strip {
 public:
  BlockStrip(const BlockGrid& grid, size_t first_row, ConstFloats rows, std::span<const float> costs)
      : grid_(grid),
        first_row_(first_row),
        costs_(costs),
        fitted_(grid.nearest(rows, costs)),
        tried_(fitted_),
        kept_(fitted_),
        scales_(rows.columns / grid.layout().group_columns, rows.rows),
        mins_(scales_.rows(), rows.rows),
        codes_(rows.rows * rows.columns) {}

  void round(size_t trial, const Cell& cell, Floats values) override {
    if (cell.position == 0) begin(trial);
    const size_t group = cell.first_column / grid_.layout().group_columns;
    block_kernels(grid_.isa_)
        .round(grid_.search_, values, &costs_[cell.first_column], scales_.row(group).data(),
               mins_.row(group).data(),
               {&codes_[cell.first_column * values.columns], values.rows, values.columns});
  }

  void keep(size_t /*trial*/, size_t row) override {
    BlockRow& kept = kept_[row] = tried_[row];
    for (size_t column = 0; column < kept.codes.size(); ++column)
      kept.codes[column] = static_cast<uint8_t>(codes_[column * kept_.size() + row]);
  }

  void store() override { grid_.store(first_row_, kept_); }

 private:
  void begin(size_t trial) {
    const BlockLayout& layout = grid_.layout();
    const auto stretch = [&](float value) {
      return round_to_dtype(layout.scale_type, value * kStretches[trial]);
    };
    for (size_t row = 0; row < tried_.size(); ++row) {
      std::ranges::transform(fitted_[row].scales, tried_[row].scales.begin(), stretch);
      std::ranges::transform(fitted_[row].mins, tried_[row].mins.begin(), stretch);
      for (size_t group = 0; group < scales_.rows(); ++group) {
        scales_.row(group)[row] = tried_[row].group_scale(layout, group);
        mins_.row(group)[row] = tried_[row].group_min(layout, group);
      }
    }
  }

  const BlockGrid& grid_;
  size_t first_row_;
  std::span<const float> costs_;
  std::vector<BlockRow> fitted_;
  std::vector<BlockRow> tried_;
  std::vector<BlockRow> kept_;
  /// Of the current trial, as the sweep meets them: a row for each group, or for each column.
  Matrix scales_;
  Matrix mins_;
  std::vector<int8_t> codes_;
};

std::unique_ptr<Grid::Strip> BlockGrid::fit(size_t first_row, ConstFloats rows,
                                            std::span<const float> costs) {
  return std::make_unique<BlockStrip>(*this, first_row, rows, costs);
}

}  // namespace

BlockSearch::BlockSearch(const BlockCoding& searched) : coding(searched), levels(levels_of(coding)) {
  for (const uint32_t point : coding.lattice.points)
    points.push_back(halves_of(point, coding.lattice.columns, levels.size()));
  peaks = peaks_of(*this);
}

std::vector<std::string> round_to_blocks(const CodedMatrix& weights, const BlockCoding& coding,
                                         const InputStatistics* statistics, Runtime& runtime, BlockSink sink,
                                         std::vector<float> costs) {
  BlockGrid grid(weights, coding, runtime.isa, sink);
  if (statistics != nullptr) {
    const ErrorFeedback feedback(statistics->hessian, statistics->tokens, kDamping, grid.cell(), runtime);
    feedback.sweep(weights.rows, [&](size_t first, Floats rows) { grid.read(first, rows); }, grid);
    return feedback.notes();
  }
  costs.resize(weights.columns(), 1);
  runtime.pool.for_each_run(weights.rows, 2 * kMostLanes, [&](size_t first, size_t count) {
    thread_local Matrix rows;
    rows.reshape(count, weights.columns());
    grid.read(first, rows);
    grid.store(first, grid.nearest(rows, costs));
  });
  return {};
}

}  // namespace bitfold
