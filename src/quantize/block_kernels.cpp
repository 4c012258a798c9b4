#include "quantize/block_kernels.h"

#include "quantize/block_rounders.h"

namespace bitfold::BITFOLD_ISA {
namespace {

constexpr size_t kMostGroups = 16;

/// A level stands for `scale * level - min`.
struct Line {
  F32 scale;
  F32 min;
};

F32 ratio(F32 above, F32 below) { return abs(below) > 1e-30F ? above / below : F32{}; }

/// Keeps, in each lane, the line with the least loss.
struct Best {
  Line line{};
  F32 loss = splat(kInfinity);

  void offer(Line other, F32 other_loss) {
    line = {other_loss < loss ? other.scale : line.scale, other_loss < loss ? other.min : line.min};
    loss = min(other_loss, loss);
  }
};

template <class Rounder>
class Group {
 public:
  Group(const BlockSearch& search, const Rounder& rounder, const F32* weights, const float* costs)
      : search_(search),
        rounder_(rounder),
        weights_(weights),
        costs_(costs),
        size_(search.coding.layout.group_columns) {}

  /// Calls `visit(column, level, code)`.
  template <class Visit>
  [[gnu::always_inline]] void round(Line line, const Visit& visit) const {
    const F32 factor = ratio(splat(1), line.scale);
    for (size_t first = 0; first < size_; first += Rounder::kColumns) {
      F32 levels[Rounder::kColumns];
      I32 codes[Rounder::kColumns];
      for (size_t i = 0; i < Rounder::kColumns; ++i) levels[i] = (weights_[first + i] + line.min) * factor;
      rounder_(levels, costs_ + first, codes);
      for (size_t i = 0; i < Rounder::kColumns; ++i) visit(first + i, levels[i], codes[i]);
    }
  }

  F32 loss(Line line) const {
    F32 total{};
    round(line, [&](size_t i, F32 level, I32 /*code*/) {
      const F32 error = line.scale * level - line.min - weights_[i];
      total += error * error * costs_[i];
    });
    return total;
  }

  /// The best line, if its numbers could be stored as they are.
  Line fit() const { return search_.coding.layout.has_mins ? fit_with_min() : fit_scale(); }

  /// The weight of the largest magnitude.
  F32 peak() const {
    const auto [lowest, highest] = range();
    return highest > -lowest ? highest : lowest;
  }

 private:
  std::pair<F32, F32> range() const {
    F32 lowest = weights_[0];
    F32 highest = lowest;
    for (size_t i = 1; i < size_; ++i) {
      lowest = min(weights_[i], lowest);
      highest = max(weights_[i], highest);
    }
    return {lowest, highest};
  }

  /// Each attempt rounds with one scale, and then takes the least-squares scale for those levels. Losses
  /// leave out the weights' own squares, which all attempts share.
  Line fit_scale() const {
    Best best;
    const auto attempt = [&](F32 scale) {
      F32 products{};
      F32 squares{};
      round({scale, F32{}}, [&](size_t i, F32 level, I32 /*code*/) {
        products += level * costs_[i] * weights_[i];
        squares += level * costs_[i] * level;
      });
      const F32 fitted = ratio(products, squares);
      best.offer({fitted, F32{}}, -fitted * products);
    };
    const bool is_signed = search_.coding.scales == BlockCoding::Scales::Any && search_.points.empty();
    const F32 largest = peak();
    for (const float level : search_.peaks) attempt(is_signed ? largest / level : abs(largest / level));
    if (search_.peaks.size() > 2) attempt(best.line.scale);
    return best.line;
  }

  Line fit_with_min() const {
    // A block's mins all have one sign.
    const bool keeps_sign = search_.coding.layout.multiplier_bits > 0;
    float total_cost = 0;
    F32 weight_sum{};
    for (size_t i = 0; i < size_; ++i) {
      total_cost += costs_[i];
      weight_sum += weights_[i] * costs_[i];
    }
    Best best;
    const auto attempt = [&](Line tried) {
      F32 level_sum{};
      F32 products{};
      F32 squares{};
      round(tried, [&](size_t i, F32 level, I32 /*code*/) {
        const F32 weighted = level * costs_[i];
        level_sum += weighted;
        products += weighted * weights_[i];
        squares += weighted * level;
      });
      const F32 spread = squares * total_cost - level_sum * level_sum;
      Line line{spread > 1e-4F * squares * total_cost
                    ? ratio(products * total_cost - level_sum * weight_sum, spread)
                    : tried.scale,
                F32{}};
      line.min = (line.scale * level_sum - weight_sum) / total_cost;
      if (keeps_sign) line = {line.min < 0 ? ratio(products, squares) : line.scale, max(line.min, F32{})};
      best.offer(line, line.scale * (line.scale * squares - 2 * (products + line.min * level_sum)) +
                           line.min * (line.min * total_cost + 2 * weight_sum));
    };

    auto [lowest, highest] = range();
    if (keeps_sign) lowest = min(lowest, F32{});
    constexpr float kStepsClipped[] = {0, -0.3F, 0.3F, 0.6F};
    for (const float below : kStepsClipped) {
      for (const float above : kStepsClipped) {
        const F32 scale = (highest - lowest) / (search_.levels.back().value + below + above);
        attempt({scale, -lowest - scale * below});
      }
    }
    for (int refinement = 0; refinement < 2; ++refinement) attempt(best.line);
    return best.line;
  }

  const BlockSearch& search_;
  const Rounder& rounder_;
  const F32* weights_;
  const float* costs_;
  size_t size_;
};

/// As it will be read back. Only zero becomes zero.
F32 storable(F32 scale, DType dtype) {
  if (dtype != DType::F16) return dtype == DType::BF16 ? round_to<BFloat16>(scale) : scale;
  constexpr float kLeastHalf = 0x1p-24F;
  return round_to<Float16>(scale > 0   ? max(scale, splat(kLeastHalf))
                           : scale < 0 ? min(scale, splat(-kLeastHalf))
                                       : F32{});
}

/// One block of as many rows as there are lanes.
template <class Rounder>
class Block {
 public:
  Block(const BlockSearch& search, const Rounder& rounder, const F32* weights, const float* costs)
      : search_(search),
        coding_(search.coding),
        layout_(coding_.layout),
        rounder_(rounder),
        weights_(weights),
        costs_(costs) {
    multipliers_[0] = {splat(1), splat(1)};
    if (layout_.multiplier_bits > 0) {
      fit_multipliers();
    } else if (coding_.scales == BlockCoding::Scales::PowersOfTwo) {
      fit_power_of_two();
    } else {
      line_ = stored(group(0).fit());
    }
  }

  void write(size_t block, std::span<BlockRow> rows) const {
    for (size_t lane = 0; lane < rows.size(); ++lane) {
      rows[lane].scales[block] = line_.scale[lane];
      rows[lane].mins[block] = line_.min[lane];
    }
    for (size_t index = 0; index < layout_.groups_per_block(); ++index) {
      const size_t place = block * layout_.groups_per_block() + index;
      for (size_t lane = 0; layout_.multiplier_bits > 0 && lane < rows.size(); ++lane) {
        rows[lane].multipliers[place] = static_cast<int8_t>(multipliers_[index].scale[lane]);
        rows[lane].min_multipliers[place] = static_cast<int8_t>(multipliers_[index].min[lane]);
      }
      write_codes(index, place * layout_.group_columns, rows);
    }
  }

 private:
  Group<Rounder> group(size_t index) const {
    return {search_, rounder_, weights_ + index * layout_.group_columns,
            costs_ + index * layout_.group_columns};
  }
  Line stored(Line line) const {
    return {storable(line.scale, layout_.scale_type), storable(line.min, layout_.scale_type)};
  }
  Line times(Line multipliers) const {
    return {line_.scale * layout_.unit * multipliers.scale, line_.min * multipliers.min};
  }

  void fit_power_of_two() {
    const F32 snug = clamp(abs(group(0).peak()) / search_.levels.back().value, 0x1p-120F, 0x1p120F);
    const F32 below = as<F32>(as<U32>(snug) & 0x7F800000);
    Best best;
    for (const float factor : {1.0F, 2.0F, 0.5F})
      best.offer({below * factor, F32{}}, group(0).loss({below * factor, F32{}}));
    line_ = best.line;
  }

  /// The group with the largest scale takes the largest multiplier. Each then tries its nearest few.
  void fit_multipliers() {
    const BlockCoding::Multipliers range = coding_.multipliers;
    const auto lowest = static_cast<float>(range.lowest);
    const auto highest = static_cast<float>(range.highest);
    const auto step = static_cast<float>(range.step);
    Line wishes[kMostGroups];
    Line largest{};
    for (size_t index = 0; index < layout_.groups_per_block(); ++index) {
      const Line wish = wishes[index] = group(index).fit();
      largest = {abs(wish.scale) > abs(largest.scale) ? wish.scale : largest.scale,
                 max(wish.min, largest.min)};
    }
    line_ = stored(
        {largest.scale / ((-lowest > highest ? lowest : highest) * layout_.unit), largest.min / highest});

    const auto near = [&](F32 wish, F32 unit, int steps) {
      const F32 nearest =
          round_to_whole(clamp((ratio(wish, unit) - lowest) / step, 0, (highest - lowest) / step));
      return clamp((nearest + static_cast<float>(steps)) * step + lowest, lowest, highest);
    };
    for (size_t index = 0; index < layout_.groups_per_block(); ++index) {
      Best best;
      for (const int scale_steps : {0, -1, 1}) {
        for (const int min_steps : {0, -1, 1}) {
          const Line tried{near(wishes[index].scale, line_.scale * layout_.unit, scale_steps),
                           near(wishes[index].min, line_.min, min_steps)};
          if (layout_.has_mins || min_steps == 0) best.offer(tried, group(index).loss(times(tried)));
        }
      }
      multipliers_[index] = {clamp(best.line.scale, lowest, highest), best.line.min};
    }
  }

  void write_codes(size_t index, size_t first_column, std::span<BlockRow> rows) const {
    uint8_t* targets[kLanes];
    for (size_t lane = 0; lane < rows.size(); ++lane) targets[lane] = &rows[lane].codes[first_column];
    const size_t whole_words = layout_.group_columns / 4 * 4;
    U32 words{};
    group(index).round(times(multipliers_[index]), [&](size_t column, F32 /*level*/, I32 codes) {
      words = words >> 8 | as<U32>(codes) << 24;
      if (column >= whole_words) {
        for (size_t lane = 0; lane < rows.size(); ++lane)
          targets[lane][column] = static_cast<uint8_t>(codes[lane]);
      } else if (column % 4 == 3) {
        for (size_t lane = 0; lane < rows.size(); ++lane) store_bits(targets[lane] + column - 3, words[lane]);
      }
    });
  }

  const BlockSearch& search_;
  const BlockCoding& coding_;
  const BlockLayout& layout_;
  const Rounder& rounder_;
  const F32* weights_;
  const float* costs_;
  Line line_{};
  Line multipliers_[kMostGroups];
};

/// A vector for each column. Lanes with no row are zero.
void transpose_into(ConstFloats rows, F32* columns) {
  for_each_vector(rows.columns, [&](size_t first, auto count) {
    F32 square[kLanes];
    for (size_t lane = 0; lane < kLanes; ++lane)
      square[lane] = lane < rows.rows ? load(&rows.row(lane)[first], count) : F32{};
    transpose(square);
    for (size_t i = 0; i < count; ++i) columns[first + i] = square[i];
  });
}

void fit(const BlockSearch& search, ConstFloats rows, const float* costs, float* scratch, BlockRow* fitted) {
  const size_t width = search.coding.layout.block_columns;
  auto* weights = reinterpret_cast<F32*>(scratch);
  with_rounder(search, [&](const auto& rounder) {
    for (size_t row = 0; row < rows.rows; row += kLanes) {
      const size_t count = std::min(kLanes, rows.rows - row);
      for (size_t block = 0; block < rows.columns / width; ++block) {
        transpose_into(rows.block(row, block * width, count, width), weights);
        Block(search, rounder, weights, costs + block * width).write(block, {fitted + row, count});
      }
    }
  });
}

void round(const BlockSearch& search, Floats values, const float* costs, const float* scales,
           const float* mins, MatrixView<int8_t> codes) {
  with_rounder(search, [&]<class Rounder>(const Rounder& rounder) {
    for_each_vector(values.columns, [&](size_t row, auto lanes) {
      const Line line{load(scales + row, lanes), load(mins + row, lanes)};
      F32 levels[Rounder::kColumns];
      I32 nearest[Rounder::kColumns];
      for (size_t i = 0; i < Rounder::kColumns; ++i)
        levels[i] = ratio(load(&values.row(i)[row], lanes) + line.min, line.scale);
      rounder(levels, costs, nearest);
      for (size_t i = 0; i < Rounder::kColumns; ++i) {
        store(&values.row(i)[row], load(&values.row(i)[row], lanes) - (line.scale * levels[i] - line.min),
              lanes);
        store(&codes.row(i)[row], nearest[i] << 24 >> 24, lanes);
      }
    });
  });
}

}  // namespace

const BlockKernels block_kernels = {fit, round};

}  // namespace bitfold::BITFOLD_ISA
