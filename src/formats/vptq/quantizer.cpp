#include "formats/vptq/quantizer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "backends/cpu/linear_algebra.h"
#include "base/median.h"
#include "formats/error_feedback.h"
#include "formats/hessian.h"
#include "formats/vptq/training.h"

namespace bitfold::vptq {
namespace {

/// Outputs that one thread sweeps at a time. Every usual vector length divides it.
constexpr size_t kStripRows = 48;
constexpr size_t kRehearsalBeam = 3;
constexpr double kCostCeiling = 256;

void round_to(DType dtype, std::span<float> values) {
  std::vector<std::byte> stored(values.size() * dtype_size(dtype));
  narrow(dtype, values, stored.data());
  widen(dtype, stored.data(), values);
}

/// A column that is constant has a scale of 0, and its offset says it all.
float inverse_of(float scale) { return std::isnormal(scale) ? 1 / scale : 0; }

class Quantizer {
 public:
  Quantizer(ConstFloats weights, const InputStatistics& statistics, const Layout& layout, DType dtype,
            uint64_t seed, Runtime& runtime)
      : weights_(weights),
        hessian_(statistics.hessian),
        dtype_(dtype),
        random_(seed),
        runtime_(runtime),
        feedback_(statistics.hessian, statistics.tokens, kDamping, runtime),
        result_{.order = feedback_.order(),
                .scales = std::vector<float>(layout.columns),
                .offsets = std::vector<float>(layout.columns)} {
    for (const Band& band : layout.bands()) {
      result_.bands.push_back({band, {}, std::vector<Choice>(band.vector_rows * band.columns)});
      whole_vectors_ = std::lcm(whole_vectors_, band.codec.vector_len);
    }
    columns_ = ordered_columns();
    targets_ = ordered_columns();
  }

  QuantizedMatrix run() && {
    for (const size_t beam : {kRehearsalBeam, kFinalBeam}) {
      normalize_targets();
      train();
      sweep(beam);
    }
    result_.outcome = {relative_loss(), feedback_.notes()};
    return std::move(result_);
  }

 private:
  /// A row for each position, padded with zeros to whole vectors.
  Matrix ordered_columns() const {
    const Matrix unordered = transposed(weights_);
    Matrix columns(weights_.columns, round_up(weights_.rows, whole_vectors_));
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
      trainer.refine(band.codebooks);
      round_to(dtype_, band.codebooks.main.values());
      round_to(dtype_, band.codebooks.residual.values());
    }
  }

  void sweep(size_t beam) {
    std::vector<VectorRounder> rounders;
    std::vector<size_t> band_at;
    rounders.reserve(result_.bands.size());
    for (const QuantizedBand& band : result_.bands) {
      band_at.insert(band_at.end(), band.columns, rounders.size());
      rounders.emplace_back(band.codebooks, beam, runtime_);
    }
    const size_t strip_rows = round_up(kStripRows, whole_vectors_);
    runtime_.pool.for_each_run(columns_.columns(), strip_rows, [&](size_t first_row, size_t rows) {
      feedback_.sweep(
          columns_.view().slice_columns(first_row, rows), [&](size_t position, std::span<float> values) {
            std::ranges::copy(values, &targets_.row(position)[first_row]);
            round(result_.bands[band_at[position]], rounders[band_at[position]], position, first_row, values);
          });
    });
  }

  /// Errors stay in the weights' own units, which are the Hessian's.
  void round(QuantizedBand& band, const VectorRounder& rounder, size_t position, size_t first_row,
             std::span<float> values) const {
    const size_t length = band.codec.vector_len;
    const float scale = result_.scales[position];
    const float offset = result_.offsets[position];
    const float inverse = inverse_of(scale);
    const size_t real_rows = std::min(values.size(), weights_.rows - first_row);
    for (size_t first = 0; first < real_rows; first += length) {
      const size_t real = std::min(length, real_rows - first);
      std::array<float, kLongestVector> vector{};
      for (size_t i = 0; i < real; ++i) vector[i] = (values[first + i] - offset) * inverse;
      band.choices[(first_row + first) / length * band.columns + position - band.first_column] =
          rounder.round({vector.data(), length});
      for (size_t i = 0; i < real; ++i) {
        values[first + i] = inverse == 0 ? values[first + i] - offset : vector[i] * scale;
      }
    }
  }

  /// Of the weights as a reader will decode them, under the Hessian as it was measured.
  double relative_loss() const {
    Matrix errors(weights_.rows, weights_.columns);
    runtime_.pool.for_each(errors.rows(), [&](size_t row) {
      for (const QuantizedBand& band : result_.bands) {
        const size_t element = row % band.codec.vector_len;
        const Choice* choices = &band.choices[row / band.codec.vector_len * band.columns];
        for (size_t i = 0, position = band.first_column; i < band.columns; ++i, ++position) {
          float value = band.codebooks.main.row(choices[i].main)[element];
          if (band.codec.residuals > 0) value += band.codebooks.residual.row(choices[i].residual)[element];
          const size_t column = result_.order[position];
          errors.row(row)[column] =
              value * result_.scales[position] + result_.offsets[position] - weights_.row(row)[column];
        }
      }
    });
    const double energy = output_energy(weights_, hessian_, runtime_);
    return energy == 0 ? 0 : output_energy(errors, hessian_, runtime_) / energy;
  }

  ConstFloats weights_;
  ConstFloats hessian_;
  DType dtype_;
  std::mt19937_64 random_;
  Runtime& runtime_;
  ErrorFeedback feedback_;
  QuantizedMatrix result_;
  /// The fewest outputs that are whole vectors in every band.
  size_t whole_vectors_ = 1;
  Matrix columns_;
  /// What the last sweep had to round.
  Matrix targets_;
};

}  // namespace

QuantizedMatrix quantize(ConstFloats weights, const InputStatistics& statistics, const Layout& layout,
                         DType dtype, uint64_t seed, Runtime& runtime) {
  return Quantizer(weights, statistics, layout, dtype, seed, runtime).run();
}

}  // namespace bitfold::vptq
