#include "quantize/block_grid.h"

#include <algorithm>
#include <cmath>
#include <random>

#include <fmt/core.h>

#include "backends/cpu/kernels/vector_kernels.h"
#include "base/round_to_dtype.h"
#include "bitfold/error.h"
#include "quantize/block_kernels.h"
#include "quantize/error_feedback.h"
#include "quantize/tuning.h"
#include "weights/decode.h"

namespace bitfold {
namespace {

/// What each trial multiplies a row's scales by. They are clipped, and feedback may need them wider.
constexpr std::array kStretches = {1.0F, 1.04F, 1.1F};

std::vector<BlockSearch::Level> levels_of(const BlockCoding& coding) {
  const bool is_lattice = coding.lattice.columns > 0;
  std::vector<BlockSearch::Level> levels;
  for (int code = 0; code < (is_lattice ? 8 : std::ssize(coding.layout.levels)); ++code) {
    const int level = coding.layout.levels[code];  // NOLINT(bugprone-signed-char-misuse): a number
    if (level >= (is_lattice ? 1 : coding.lowest_level) && level <= coding.highest_level)
      levels.push_back({static_cast<float>(level), code});
  }
  std::ranges::sort(levels, {},
                    [](const BlockSearch::Level& level) { return std::pair(level.value, level.code); });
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

class TunableBlocks final : public TunableRows {
 public:
  TunableBlocks(const BlockSearch& search, std::span<BlockRow> rows)
      : search_(search), layout_(search.coding.layout), rows_(rows) {}

  size_t block_columns() const override { return layout_.block_columns; }

  void rescale(size_t row, size_t block, float factor, std::span<float> decoded) override {
    BlockRow& blocks = rows_[row];
    for (float* value : {&blocks.scales[block], &blocks.mins[block]}) {
      if (search_.coding.scales != BlockCoding::Scales::PowersOfTwo)
        *value = round_to_dtype(layout_.scale_type, *value * factor);
    }
    for (size_t i = 0, column = block * decoded.size(); i < decoded.size(); ++i, ++column) {
      const size_t group = column / layout_.group_columns;
      decoded[i] =
          blocks.group_scale(layout_, group) * static_cast<float>(layout_.levels[blocks.codes[column]]) -
          blocks.group_min(layout_, group);
    }
  }

  float round(size_t row, size_t column, float current, float wanted) override {
    BlockRow& blocks = rows_[row];
    const size_t group = column / layout_.group_columns;
    const float scale = blocks.group_scale(layout_, group);
    // A lattice's weights cannot move one by one.
    if (!search_.points.empty() || 2 * std::abs(wanted - current) <= std::abs(scale) || scale == 0)
      return current;
    const float min = blocks.group_min(layout_, group);
    const float level = (wanted + min) / scale;
    const std::vector<BlockSearch::Level>& levels = search_.levels;
    auto nearest =
        std::lower_bound(levels.begin() + 1, levels.end() - 1, level,
                         [](const BlockSearch::Level& each, float value) { return each.value < value; });
    if (level - nearest[-1].value < nearest->value - level) --nearest;
    blocks.codes[column] = static_cast<uint8_t>(nearest->code);
    return scale * nearest->value - min;
  }

 private:
  const BlockSearch& search_;
  const BlockLayout& layout_;
  std::span<BlockRow> rows_;
};

/// What all of one matrix's rows share.
class BlockGrid final : public Grid {
 public:
  BlockGrid(const CodedMatrix& weights, const BlockCoding& coding, const BlockRounding& rounding,
            Runtime& runtime, const BlockSink& sink)
      : weights_(weights), search_(coding), rounding_(rounding), runtime_(runtime), sink_(sink) {}

  CellShape cell() const { return {.columns = search_.points.empty() ? 1 : kLatticeColumns}; }
  size_t trials() const override {
    const bool stretches = rounding_.tries_ranges &&
                           search_.coding.scales != BlockCoding::Scales::PowersOfTwo && layout().bits() < 8;
    return stretches ? kStretches.size() : 1;
  }
  std::unique_ptr<Strip> fit(size_t first_row, ConstFloats rows, std::span<const float> costs) override;

  void read(size_t first_row, Floats rows) const {
    decode_rows(weights_, first_row, rows);
    for (size_t row = 0; row < rows.rows; ++row) {
      if (std::isfinite(vector_kernels(runtime_.isa).magnitudes(rows.row(row)).total)) continue;
      throw Error(weights_.name,
                  fmt::format("row {} of its weight has a NaN or an infinity", first_row + row),
                  "download or save the model again");
    }
  }

  std::vector<BlockRow> nearest(ConstFloats rows, std::span<const float> costs) const {
    thread_local Buffer<float> scratch;
    std::vector<BlockRow> fitted(rows.rows, BlockRow(layout(), rows.columns));
    block_kernels(runtime_.isa)
        .fit(search_, rows, costs.data(), scratch.scratch(kMostLanes * layout().block_columns).data(),
             fitted.data());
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
    for (size_t i = 0; rounding_.rounded.rows > 0 && i < rows.size(); ++i)
      rows[i].decode(layout(), rounding_.rounded.row(first_row + i));
    if (sink_) sink_(first_row, rows);
  }

 private:
  class BlockStrip;

  const BlockLayout& layout() const { return search_.coding.layout; }

  const CodedMatrix& weights_;
  BlockSearch search_;
  const BlockRounding& rounding_;
  Runtime& runtime_;
  const BlockSink& sink_;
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
    block_kernels(grid_.runtime_.isa)
        .round(grid_.search_, values, &costs_[cell.first_column], scales_.row(group).data(),
               mins_.row(group).data(),
               {&codes_[cell.first_column * values.columns], values.rows, values.columns});
  }

  void keep(size_t /*trial*/, size_t row) override {
    BlockRow& kept = kept_[row] = tried_[row];
    for (size_t column = 0; column < kept.codes.size(); ++column)
      kept.codes[column] = static_cast<uint8_t>(codes_[column * kept_.size() + row]);
  }

  void store(ConstFloats rows) override {
    const InputStatistics& statistics = *grid_.rounding_.statistics;
    if (const Tuner tuner{statistics.hessian, statistics.held_out_hessian, grid_.runtime_}; tuner.is_on()) {
      tried_ = kept_;
      TunableBlocks tunable(grid_.search_, tried_);
      if (tuner.improve(rows, tunable)) kept_ = tried_;
    }
    grid_.store(first_row_, kept_);
  }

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

/// The fewer tokens there are to each input, the more of the Hessian is chance. With fewer than one, it is
/// singular, and its factorization raises the damping to the same ceiling.
float damping_for(const InputStatistics& statistics) {
  const float chance = static_cast<float>(statistics.hessian.rows()) / static_cast<float>(statistics.tokens);
  return chance > 1 ? ErrorFeedback::kDamping
                    : std::min(ErrorFeedback::kDamping + chance, 10 * ErrorFeedback::kDamping);
}

}  // namespace

BlockSearch::BlockSearch(const BlockCoding& searched) : coding(searched), levels(levels_of(coding)) {
  for (const uint32_t point : coding.lattice.points)
    points.push_back(halves_of(point, coding.lattice.columns, levels.size()));
  peaks = peaks_of(*this);
}

std::vector<std::string> round_to_blocks(const CodedMatrix& weights, const BlockCoding& coding,
                                         const BlockRounding& rounding, Runtime& runtime,
                                         const BlockSink& sink) {
  BlockGrid grid(weights, coding, rounding, runtime, sink);
  if (const InputStatistics* statistics = rounding.statistics) {
    const ErrorFeedback feedback(statistics->hessian, statistics->tokens, damping_for(*statistics),
                                 grid.cell(), runtime, statistics->held_out_hessian);
    feedback.sweep(weights.rows, [&](size_t first, Floats rows) { grid.read(first, rows); }, grid);
    return feedback.notes();
  }
  std::vector<float> costs = rounding.costs;
  costs.resize(weights.columns(), 1);
  runtime.pool.for_each_run(weights.rows, 2 * kMostLanes, [&](size_t first, size_t count) {
    thread_local Matrix rows;
    rows.reshape(count, weights.columns());
    grid.read(first, rows);
    grid.store(first, grid.nearest(rows, costs));
  });
  return {};
}

double distortion_of(const BlockCoding& coding) {
  // Each weight is a sum of uniform ones, which every library draws alike, and a few are three times as wide.
  Matrix weights(4 * kMostLanes, std::max<size_t>(coding.layout.block_columns, 256));
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the answer should not vary
  for (float& weight : weights.values()) {
    for (int term = 0; term < 12; ++term) weight += static_cast<float>(random() >> 8) * 0x1p-24F - 0.5F;
    if (random() % 64 == 0) weight *= 3;
  }
  const auto read = [&](size_t row, std::span<std::byte> target) {
    std::ranges::copy(std::as_bytes(weights.row(row)), target.begin());
  };
  Matrix rounded(weights.rows(), weights.columns());
  Runtime runtime({.threads = 1});
  round_to_blocks({.rows = weights.rows(),
                   .input = {weights.columns()},
                   .terms = {{weights.columns(), FloatTerm{DType::F32, read}}}},
                  coding, {.rounded = rounded}, runtime, {});
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < weights.values().size(); ++i) {
    error += std::pow(rounded.values()[i] - weights.values()[i], 2);
    size += std::pow(weights.values()[i], 2);
  }
  return error / size;
}

}  // namespace bitfold
