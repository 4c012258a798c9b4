#include "formats/vptq/quantizer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "backends/cpu/linear_algebra.h"
#include "base/median.h"
#include "formats/vptq/training.h"
#include "quantize/error_feedback.h"
#include "quantize/hessian.h"
#include "quantize/streams.h"
#include "weights/byte_grid.h"

namespace bitfold::vptq {
namespace {

constexpr size_t kRehearsalBeam = 3;
constexpr double kCostCeiling = 256;

void round_to(DType dtype, std::span<float> values) {
  std::vector<std::byte> stored(values.size() * dtype_size(dtype));
  narrow(dtype, values, stored.data());
  widen(dtype, stored.data(), values);
}

void for_each_value(Codebooks& codebooks, FunctionRef<float(float)> changed) {
  for (Matrix* codebook : {&codebooks.main, &codebooks.residual})
    std::ranges::transform(codebook->values(), codebook->values().begin(), changed);
}

/// A column that is constant has a scale of 0, and its offset says it all.
float inverse_of(float scale) { return std::isnormal(scale) ? 1 / scale : 0; }

/// The fewest outputs that are whole vectors in every band.
size_t whole_vectors(const Layout& layout) {
  size_t rows = 1;
  for (const Band& band : layout.bands()) rows = std::lcm(rows, band.codec.vector_len);
  return rows;
}

/// Each column's vectors are centroids, times its scale, plus its offset.
class VectorGrid final : public Grid {
 public:
  /// `targets` gets what each position was asked to hold.
  VectorGrid(QuantizedMatrix& matrix, size_t beam, Floats targets, Runtime& runtime)
      : matrix_(matrix), targets_(targets) {
    rounders_.reserve(matrix.bands.size());
    for (const QuantizedBand& band : matrix.bands) {
      band_at_.insert(band_at_.end(), band.columns, rounders_.size());
      rounders_.emplace_back(band.codebooks, beam, runtime);
    }
  }

  std::unique_ptr<Strip> fit(size_t first_row, ConstFloats /*rows*/,
                             std::span<const float> /*costs*/) override {
    return std::make_unique<VectorStrip>(*this, first_row);
  }

 private:
  class VectorStrip final : public Strip {
   public:
    VectorStrip(VectorGrid& grid, size_t first_row) : grid_(grid), first_row_(first_row) {}

    void round(size_t /*trial*/, const Cell& cell, Floats values) override {
      grid_.round(cell.position, first_row_, values.row(0));
    }

   private:
    VectorGrid& grid_;
    size_t first_row_;
  };

  /// Errors stay in the weights' own units, which are the Hessian's.
  void round(size_t position, size_t first_row, std::span<float> values) {
    std::ranges::copy(values, &targets_.row(position)[first_row]);
    QuantizedBand& band = matrix_.bands[band_at_[position]];
    const size_t length = band.codec.vector_len;
    const float scale = matrix_.scales[position];
    const float offset = matrix_.offsets[position];
    const float inverse = inverse_of(scale);
    for (size_t first = 0; first < values.size(); first += length) {
      const size_t real = std::min(length, values.size() - first);
      std::array<float, kLongestVector> vector{};
      for (size_t i = 0; i < real; ++i) vector[i] = (values[first + i] - offset) * inverse;
      band.choices[(first_row + first) / length * band.columns + position - band.first_column] =
          rounders_[band_at_[position]].round({vector.data(), length});
      for (size_t i = 0; i < real; ++i)
        values[first + i] = inverse == 0 ? values[first + i] - offset : vector[i] * scale;
    }
  }

  QuantizedMatrix& matrix_;
  Floats targets_;
  std::vector<VectorRounder> rounders_;
  std::vector<size_t> band_at_;
};

class Quantizer {
 public:
  Quantizer(ConstFloats weights, const InputStatistics& statistics, const Layout& layout, DType dtype,
            uint64_t seed, float damping, Runtime& runtime)
      : weights_(weights),
        hessian_(statistics.hessian),
        held_out_hessian_(statistics.held_out_hessian),
        dtype_(dtype),
        random_(seed),
        runtime_(runtime),
        feedback_(statistics.hessian, statistics.tokens, damping, {.rows = whole_vectors(layout)}, runtime),
        result_{.order = feedback_.order(),
                .scales = std::vector<float>(layout.columns),
                .offsets = std::vector<float>(layout.columns)} {
    for (const Band& band : layout.bands()) {
      result_.bands.push_back({band, {}, std::vector<Choice>(band.vector_rows * band.columns)});
    }
    targets_ = ordered_columns(whole_vectors(layout));
  }

  QuantizedMatrix run() && {
    train_and_sweep(kRehearsalBeam);
    train_and_sweep(kFinalBeam);
    if (held_out_hessian_.rows > 0) {
      QuantizedMatrix before = copy_of_result();
      const double loss = relative_loss(held_out_hessian_);
      train_and_sweep(kFinalBeam);
      if (relative_loss(held_out_hessian_) >= loss) result_ = std::move(before);
    }
    result_.outcome = {relative_loss(hessian_), feedback_.notes()};
    return std::move(result_);
  }

 private:
  QuantizedMatrix copy_of_result() const {
    QuantizedMatrix copy{result_.order, result_.scales, result_.offsets};
    for (const QuantizedBand& band : result_.bands)
      copy.bands.push_back({band,
                            {copy_of(band.codebooks.main.view()), copy_of(band.codebooks.residual.view())},
                            band.choices});
    return copy;
  }

  void train_and_sweep(size_t beam) {
    normalize_targets();
    train();
    VectorGrid grid(result_, beam, targets_, runtime_);
    feedback_.sweep(weights_, grid);
  }

  /// A row for each position, padded with zeros to whole vectors.
  Matrix ordered_columns(size_t multiple) const {
    const Matrix unordered = transposed(weights_);
    Matrix columns(weights_.columns, round_up(weights_.rows, multiple));
    for (size_t position = 0; position < columns.rows(); ++position) {
      std::ranges::copy(unordered.row(result_.order[position]), columns.row(position).begin());
    }
    return columns;
  }

  /// Gives each column the offset and scale that leave it with a mean of 0 and a deviation of 1.
  void normalize_targets() {
    runtime_.pool.for_each(targets_.rows(), [&](size_t position) {
      const std::span<float> values = targets_.row(position).first(weights_.rows);
      const auto count = static_cast<double>(values.size());
      const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
      double squares = 0;
      for (const float value : values) squares += (value - mean) * (value - mean);
      std::array norm = {static_cast<float>(std::sqrt(squares / count)), static_cast<float>(mean)};
      round_to(dtype_, norm);
      const auto [scale, offset] = norm;
      for (float& value : values) value = (value - offset) * inverse_of(scale);
      result_.scales[position] = scale;
      result_.offsets[position] = offset;
    });
  }

  /// What an error costs in each column's normalized units, relative to the median column.
  ///
  /// A few inputs can be so large, on a few tokens, that their columns would take every centroid. The model
  /// needs its other tokens too, so there is a ceiling.
  std::vector<float> column_costs() const {
    std::vector<double> costs(targets_.rows());
    for (size_t i = 0; i < costs.size(); ++i) {
      costs[i] = std::max(feedback_.cost(i) * result_.scales[i] * result_.scales[i],
                          std::numeric_limits<double>::min());
    }
    const double typical = median(costs);
    std::vector<float> relative(costs.size());
    std::ranges::transform(costs, relative.begin(), [&](double cost) {
      return static_cast<float>(std::clamp(cost / typical, 1 / kCostCeiling, kCostCeiling));
    });
    return relative;
  }

  void train() {
    const std::vector<float> costs = column_costs();
    for (QuantizedBand& band : result_.bands) {
      const ConstFloats columns =
          targets_.view().block(band.first_column, 0, band.columns, band.vector_rows * band.codec.vector_len);
      Trainer trainer(band.codec, columns, std::span(costs).subspan(band.first_column, band.columns), random_,
                      runtime_);
      if (band.codebooks.main.rows() == 0) band.codebooks = trainer.grow();
      for_each_value(band.codebooks, [&](float value) { return value / gain_; });
      trainer.refine(band.codebooks);
      if (result_.bands.size() == 1) snap_to_bytes(band);
      round_to(dtype_, band.codebooks.main.values());
      round_to(dtype_, band.codebooks.residual.values());
    }
  }

  /// Puts small codebooks on a grid of bytes, which a CPU can look up in registers. The scales make room for
  /// a gain that fills the grid. A centroid that is far out can leave the grid too coarse, and then nothing
  /// is done.
  void snap_to_bytes(QuantizedBand& band) {
    constexpr float kLevels = 126;         // each of two codebooks may round outwards
    constexpr double kCoarsestStep = 2.5;  // times the error that Shannon allows at this rate
    gain_ = 1;
    const Codec& codec = band.codec;
    const float reach =
        reach_of(band.codebooks.main.values(), band.codebooks.residual.values(), codec.vector_len);
    const double rate = static_cast<double>(codec.field_bits()) / static_cast<double>(codec.vector_len);
    if (!fits_registers(codec.main_bits(), codec.residual_bits()) || !std::isnormal(reach) ||
        reach / kLevels > kCoarsestStep * std::exp2(-rate))
      return;
    const float step = byte_step_for(reach);
    gain_ = kLevels * step / reach;
    for_each_value(band.codebooks, [&](float value) { return std::nearbyint(value * gain_ / step) * step; });
    for (float& scale : result_.scales) scale /= gain_;
    round_to(dtype_, result_.scales);
  }

  /// Of the weights as a reader will decode them, under a Hessian as it was measured.
  double relative_loss(ConstFloats hessian) const {
    Matrix errors(weights_.rows, weights_.columns);
    result_.decode(errors, runtime_.pool);
    add_rows(weights_, -1, errors);
    const double energy = output_energy(weights_, hessian, runtime_);
    return energy == 0 ? 0 : output_energy(errors, hessian, runtime_) / energy;
  }

  ConstFloats weights_;
  ConstFloats hessian_;
  ConstFloats held_out_hessian_;
  DType dtype_;
  std::mt19937_64 random_;
  Runtime& runtime_;
  ErrorFeedback feedback_;
  QuantizedMatrix result_;
  /// How much larger the codebooks are than the normalized targets.
  float gain_ = 1;
  /// What the last sweep had to round.
  Matrix targets_;
};

/// Further from the weights than zeros would be, less room for what a sequential pass has changed.
bool has_strayed(const QuantizedMatrix& matrix, ConstFloats weights, ThreadPool& pool) {
  constexpr double kLargestSquaredError = 0.8;
  Matrix decoded(weights.rows, weights.columns);
  matrix.decode(decoded, pool);
  double error = 0;
  double size = 0;
  for (size_t row = 0; row < weights.rows; ++row) {
    for (size_t i = 0; i < weights.columns; ++i) {
      const double weight = weights.row(row)[i];
      error += (decoded.row(row)[i] - weight) * (decoded.row(row)[i] - weight);
      size += weight * weight;
    }
  }
  return error > kLargestSquaredError * size;
}

}  // namespace

void QuantizedMatrix::decode(Floats weights, ThreadPool& pool) const {
  pool.for_each(weights.rows, [&](size_t row) {
    for (const QuantizedBand& band : bands) {
      const size_t element = row % band.codec.vector_len;
      const Choice* choices = &band.choices[row / band.codec.vector_len * band.columns];
      for (size_t i = 0, position = band.first_column; i < band.columns; ++i, ++position) {
        float value = band.codebooks.main.row(choices[i].main)[element];
        if (band.codec.residuals > 0) value += band.codebooks.residual.row(choices[i].residual)[element];
        weights.row(row)[order[position]] = value * scales[position] + offsets[position];
      }
    }
  });
}

QuantizedMatrix quantize(ConstFloats weights, const InputStatistics& statistics, const Layout& layout,
                         DType dtype, uint64_t seed, Runtime& runtime) {
  // A column's scale follows whatever is fed back to it, so a few huge inputs can drive the other columns'
  // weights far from their own. Such a matrix is rounded again, with more damping.
  constexpr float kDampingStep = 10;
  constexpr float kMostDamping = 1000;
  for (float damping = kDamping;; damping *= kDampingStep) {
    QuantizedMatrix matrix = Quantizer(weights, statistics, layout, dtype, seed, damping, runtime).run();
    if (damping > kMostDamping || !has_strayed(matrix, weights, runtime.pool)) return matrix;
  }
}

}  // namespace bitfold::vptq
