// quanto's types as a Grid, for `--rounding gptq`.
#include <algorithm>
#include <array>
#include <cmath>

#include "formats/quanto/optimizers.h"
#include "quantize/error_feedback.h"
#include "quantize/tuning.h"
#include "weights/codes.h"

namespace bitfold::quanto {
namespace {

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

/// What the strips of one module fill in.
struct Rounded {
  std::vector<AffineGrid> grids;
  std::vector<uint8_t> codes;
};

std::span<const float> stretches_of(const Layout& layout) {
  return layout.type.is_affine() ? std::span<const float>(kAffineStretches) : kSymmetricStretches;
}

/// Some rows of qint4 or qint2.
class TunableGroups final : public TunableRows {
 public:
  TunableGroups(const ModuleWriter& module, Rounded& rows)
      : module_(module), layout_(module.layout), rows_(rows) {}

  size_t block_columns() const override { return layout_.group_columns; }

  void rescale(size_t row, size_t block, float factor, std::span<float> decoded) override {
    const size_t group = row * layout_.groups_per_row() + block;
    AffineGrid& grid = rows_.grids[group];
    if (factor != 1) grid = storable(module_, grid.scale * factor, grid.shift * factor);
    for (size_t i = 0; i < decoded.size(); ++i)
      decoded[i] = grid.scale * static_cast<float>(rows_.codes[group * decoded.size() + i]) - grid.shift;
  }

  float round(size_t row, size_t column, float current, float wanted) override {
    const size_t index = row * layout_.columns + column;
    const AffineGrid& grid = rows_.grids[index / layout_.group_columns];
    if (2 * std::abs(wanted - current) <= grid.scale || grid.scale == 0) return current;
    const float code = std::clamp(std::round((wanted + grid.shift) / grid.scale), 0.0F, grid.largest_code);
    rows_.codes[index] = static_cast<uint8_t>(code);
    return grid.scale * code - grid.shift;
  }

 private:
  const ModuleWriter& module_;
  const Layout& layout_;
  Rounded& rows_;
};

class QuantoStrip final : public ScalarStrip {
 public:
  QuantoStrip(const ModuleWriter& module, size_t first_row, ConstFloats rows, std::span<const float> costs,
              Rounded& rounded)
      : ScalarStrip({&rounded.codes[first_row * rows.columns], rows.rows, rows.columns}),
        module_(module),
        layout_(module.layout),
        groups_(layout_.groups_per_row()),
        grids_(&rounded.grids[first_row * groups_], rows.rows * groups_),
        scales_(stretches_of(layout_).size() * groups_, rows.rows),
        shifts_(scales_.rows(), rows.rows) {
    const size_t width = layout_.group_columns;
    for (size_t i = 0; i < grids_.size(); ++i) {
      const size_t group = first_row * groups_ + i;
      const std::span<const float> weights = rows.row(i / groups_).subspan(i % groups_ * width, width);
      // An 8-bit row's grid has no shift.
      grids_[i] = layout_.type.is_affine()
                      ? search_clipping(module, module.span_group(group, weights), weights,
                                        &costs[i % groups_ * width])
                      : module.quantize_row(group, weights, &rounded.codes[group * width]);
      for (size_t trial = 0; trial < stretches_of(layout_).size(); ++trial) {
        const AffineGrid tried = stretched(grids_[i], trial);
        scales_.row(trial * groups_ + i % groups_)[i / groups_] = tried.scale;
        shifts_.row(trial * groups_ + i % groups_)[i / groups_] = tried.shift;
      }
    }
  }

  void store(ConstFloats rows) override {
    for (size_t i = 0; i < grids_.size(); ++i) grids_[i] = stretched(grids_[i], kept_trial(i / groups_));
    const InputStatistics& statistics = *module_.context.statistics;
    const Tuner tuner{statistics.hessian, statistics.held_out_hessian, module_.context.runtime};
    if (!tuner.is_on() || !layout_.type.is_affine()) return;
    Rounded tuned{{grids_.begin(), grids_.end()}, {codes().data, codes().data + rows.rows * rows.columns}};
    TunableGroups tunable(module_, tuned);
    if (!tuner.improve(rows, tunable)) return;
    std::ranges::copy(tuned.grids, grids_.begin());
    std::ranges::copy(tuned.codes, codes().data);
  }

 private:
  void round_column(size_t trial, size_t column, std::span<float> values, uint8_t* codes) override {
    const size_t place = trial * groups_ + column / layout_.group_columns;
    module_.kernels.round_column(values, scales_.row(place).data(), shifts_.row(place).data(),
                                 layout_.type.dtype, layout_.type.largest_code, codes);
  }

  /// About the middle of the range.
  AffineGrid stretched(const AffineGrid& grid, size_t trial) const {
    const float scale = grid.scale * stretches_of(layout_)[trial];
    const float middle_code = layout_.type.is_affine() ? grid.largest_code / 2 : 0;
    return storable(module_, scale, grid.shift + (scale - grid.scale) * middle_code);
  }

  const ModuleWriter& module_;
  const Layout& layout_;
  size_t groups_;  ///< in a row
  std::span<AffineGrid> grids_;
  /// A row for each trial and group, as the sweep meets them.
  Matrix scales_;
  Matrix shifts_;
};

class QuantoGrid final : public Grid {
 public:
  explicit QuantoGrid(const ModuleWriter& module)
      : module_(module),
        rounded_{std::vector<AffineGrid>(module.layout.groups()),
                 std::vector<uint8_t>(module.layout.rows * module.layout.columns)} {}

  size_t trials() const override { return stretches_of(module_.layout).size(); }

  std::unique_ptr<Strip> fit(size_t first_row, ConstFloats rows, std::span<const float> costs) override {
    return std::make_unique<QuantoStrip>(module_, first_row, rows, costs, rounded_);
  }

  void write() const {
    module_.write_codes([&](size_t first, MatrixView<uint8_t> codes) {
      std::copy_n(&rounded_.codes[first * codes.columns], codes.rows * codes.columns, codes.data);
    });
    module_.write_grids(rounded_.grids);
  }

  void decode(Floats weights) const {
    const Layout& layout = module_.layout;
    widen_codes(layout.type.is_affine() ? DType::I8 : layout.type.dtype,
                std::as_bytes(std::span(rounded_.codes)).data(), {weights.data, rounded_.codes.size()});
    for (size_t i = 0; i < rounded_.codes.size(); ++i) {
      const AffineGrid& grid = rounded_.grids[i / layout.group_columns];
      weights.data[i] = grid.scale * weights.data[i] - grid.shift;
    }
  }

 private:
  const ModuleWriter& module_;
  Rounded rounded_;
};

}  // namespace

std::vector<std::string> encode_gptq(const ModuleWriter& module) {
  if (module.layout.scales_last_axis()) {
    encode_nearest(module);  // which loses nothing: each weight of a Linear has its own shift
    module.source.read_outputs(
        0, {module.context.rounded.data, module.context.rounded.rows * module.context.rounded.columns});
    return {};
  }
  const InputStatistics& statistics = *module.context.statistics;
  const ErrorFeedback feedback(statistics.hessian, statistics.tokens, ErrorFeedback::kDamping, {},
                               module.context.runtime, statistics.held_out_hessian);
  const auto read = [&](size_t first, Floats rows) {
    module.source.read_outputs(first, {rows.data, rows.rows * rows.columns});
  };
  QuantoGrid grid(module);
  feedback.sweep(module.layout.rows, read, grid);
  grid.write();
  if (module.context.rounded.rows > 0) grid.decode(module.context.rounded);
  return feedback.notes();
}

}  // namespace bitfold::quanto
