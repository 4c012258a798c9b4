#include "formats/gptq.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "formats/quanto/optimizers.h"

namespace bitfold::quanto {
namespace {

constexpr float kDamping = 0.01F;

/// What each trial multiplies a row's ranges by. Searched groups are clipped already, and feedback may need
/// them wider.
constexpr std::array kSymmetricStretches = {1.0F, 0.94F, 0.88F};
constexpr std::array kAffineStretches = {1.0F, 1.04F, 1.09F, 1.15F};

/// As it will be read back.
AffineGrid storable(const ModuleWriter& module, float scale, float shift) {
  AffineGrid grid{module.dtype, module.layout.type.largest_code, round_to_dtype(module.dtype, scale),
                  round_to_dtype(module.dtype, shift)};
  grid.shift = module.stored_shift(grid);
  return grid;
}

/// Tries cutting each end of the range, by up to a step and a half, or a third of the range.
AffineGrid search_clipping(const ModuleWriter& module, const AffineGrid& whole,
                           std::span<const float> weights, const float* costs) {
  constexpr int kCuts = 7;
  const float steps_per_cut = std::min(1.5F, whole.largest_code / 3) / (kCuts - 1);
  AffineGrid best = whole;
  float least = std::numeric_limits<float>::infinity();
  for (int low = 0; low < kCuts; ++low) {
    for (int high = 0; high < kCuts; ++high) {
      const float kept = 1 - steps_per_cut * static_cast<float>(low + high) / whole.largest_code;
      const AffineGrid grid = storable(module, whole.scale * kept,
                                       whole.shift - whole.scale * steps_per_cut * static_cast<float>(low));
      const float loss = module.kernels.rounding_loss(weights, costs, grid);
      if (loss < least) std::tie(best, least) = std::pair(grid, loss);
    }
  }
  return best;
}

class GptqRounder {
 public:
  explicit GptqRounder(const ModuleWriter& module)
      : module_(module),
        layout_(module.layout),
        feedback_(module.context.statistics->hessian, module.context.statistics->tokens, kDamping,
                  module.context.runtime),
        stretches_(layout_.type.is_affine() ? std::span<const float>(kAffineStretches) : kSymmetricStretches),
        costs_(layout_.columns),
        grids_(layout_.groups()),
        codes_(layout_.rows * layout_.columns) {
    for (size_t position = 0; position < costs_.size(); ++position) {
      costs_[feedback_.order()[position]] = static_cast<float>(feedback_.cost(position));
    }
  }

  std::vector<std::string> run() {
    module_.context.runtime.pool.for_each_run(layout_.rows, kGptqRows,
                                              [&](size_t first, size_t count) { round_rows(first, count); });
    module_.write_codes([&](size_t first, MatrixView<uint8_t> codes) {
      std::copy_n(&codes_[first * codes.columns], codes.rows * codes.columns, codes.data);
    });
    module_.write_grids(grids_);
    return feedback_.notes();
  }

 private:
  /// An 8-bit row's grid has no shift.
  AffineGrid first_grid(size_t group, std::span<const float> weights) {
    if (!layout_.type.is_affine()) {
      return module_.quantize_row(group, weights, &codes_[group * weights.size()]);
    }
    const float* costs = &costs_[group % layout_.groups_per_row() * weights.size()];
    return search_clipping(module_, module_.span_group(group, weights), weights, costs);
  }

  /// About the middle of the range.
  AffineGrid stretched(const AffineGrid& grid, size_t trial) const {
    const float scale = grid.scale * stretches_[trial];
    const float middle_code = layout_.type.is_affine() ? grid.largest_code / 2 : 0;
    return storable(module_, scale, grid.shift + (scale - grid.scale) * middle_code);
  }

  void round_rows(size_t first_row, size_t count) {
    const size_t groups = layout_.groups_per_row();
    const size_t width = layout_.group_columns;
    Matrix rows(count, layout_.columns);
    module_.source.read_outputs(first_row, rows.values());

    // A row for each trial and group, as the sweep meets them.
    Matrix scales(stretches_.size() * groups, count);
    Matrix shifts(stretches_.size() * groups, count);
    for (size_t i = 0; i < count * groups; ++i) {
      const AffineGrid& grid = grids_[first_row * groups + i] =
          first_grid(first_row * groups + i, rows.values().subspan(i * width, width));
      for (size_t trial = 0; trial < stretches_.size(); ++trial) {
        const AffineGrid tried = stretched(grid, trial);
        scales.row(trial * groups + i % groups)[i / groups] = tried.scale;
        shifts.row(trial * groups + i % groups)[i / groups] = tried.shift;
      }
    }

    const auto round = [&](size_t trial, size_t column, std::span<float> values, uint8_t* codes) {
      const size_t place = trial * groups + column / width;
      module_.kernels.round_column(values, scales.row(place).data(), shifts.row(place).data(),
                                   layout_.type.dtype, layout_.type.largest_code, codes);
    };
    const std::vector<size_t> kept =
        round_best_of(stretches_.size(), feedback_, rows, round,
                      {&codes_[first_row * layout_.columns], count, layout_.columns});
    for (size_t i = 0; i < count * groups; ++i) {
      AffineGrid& grid = grids_[first_row * groups + i];
      grid = stretched(grid, kept[i / groups]);
    }
  }

  const ModuleWriter& module_;
  const Layout& layout_;
  const ErrorFeedback feedback_;
  std::span<const float> stretches_;
  /// Of a squared error in each column.
  std::vector<float> costs_;
  std::vector<AffineGrid> grids_;
  std::vector<uint8_t> codes_;
};

}  // namespace

std::vector<std::string> encode_gptq(const ModuleWriter& module) {
  if (!module.layout.scales_last_axis()) return GptqRounder(module).run();
  encode_nearest(module);  // which loses nothing: each weight of a Linear has its own shift
  return {};
}

}  // namespace bitfold::quanto
