#include "formats/orbitquant/gptq_encoder.h"

#include <array>
#include <cmath>

#include "backends/cpu/linear_algebra.h"
#include "base/round_to_dtype.h"
#include "quantize/tuning.h"

namespace bitfold::orbitquant {
namespace {

/// Rotation spreads the outliers' energy over all inputs, so each input is damped by its own before that, and
/// afterwards only as much as float32 needs.
constexpr float kDamping = ErrorFeedback::kDamping;
constexpr float kRotatedDamping = 1e-4F;

/// What each trial multiplies a row's norm by. Feedback widens the spread that the codebook was made for.
constexpr std::array kStretches = {1.0F, 1.06F, 1.12F, 1.19F, 1.27F};

struct Levels {
  const Codebook& codebook;
  const CodebookQuantizer& quantizer;
  const InputKernels& kernels;
};

class RotatedStrip final : public ScalarStrip {
 public:
  RotatedStrip(const Levels& levels, ConstFloats rows, MatrixView<uint8_t> indices, std::span<float> norms)
      : ScalarStrip(indices),
        levels_(levels),
        norms_(norms),
        scales_(kStretches.size(), rows.rows),
        directions_(rows.rows) {
    for (size_t row = 0; row < rows.rows; ++row) {
      const float norm = levels.kernels.norm(rows.row(row));
      for (size_t trial = 0; trial < kStretches.size(); ++trial)
        scales_.row(trial)[row] = round_to_dtype(DType::BF16, norm * kStretches[trial]);
    }
  }

  void store(ConstFloats /*rows*/) override {
    for (size_t row = 0; row < norms_.size(); ++row) norms_[row] = scales_.row(kept_trial(row))[row];
  }

 private:
  void round_column(size_t trial, size_t /*column*/, std::span<float> values, uint8_t* codes) override {
    const float* scales = scales_.row(trial).data();
    float* directions = directions_.data();
    // A row of zeros has no scale, and any index will do.
#pragma omp simd
    for (size_t i = 0; i < values.size(); ++i)
      directions[i] = values[i] / (scales[i] + std::numeric_limits<float>::min());
    levels_.quantizer.apply(directions_, codes);
    for (size_t i = 0; i < values.size(); ++i) values[i] -= scales[i] * levels_.codebook.centroids[codes[i]];
  }

  Levels levels_;
  std::span<float> norms_;
  Matrix scales_;  ///< a row for each trial
  std::vector<float> directions_;
};

/// Rotated rows, each a scale times centroids.
class RotatedGrid final : public Grid {
 public:
  RotatedGrid(const Levels& levels, MatrixView<uint8_t> indices, std::span<float> norms)
      : levels_(levels), indices_(indices), norms_(norms) {}

  size_t trials() const override { return kStretches.size(); }

  std::unique_ptr<Strip> fit(size_t first_row, ConstFloats rows, std::span<const float> /*costs*/) override {
    return std::make_unique<RotatedStrip>(levels_, rows, indices_.slice_rows(first_row, rows.rows),
                                          norms_.subspan(first_row, rows.rows));
  }

 private:
  Levels levels_;
  MatrixView<uint8_t> indices_;
  std::span<float> norms_;
};

/// A copy of some rotated rows.
struct TunableIndices final : TunableRows {
  TunableIndices(std::span<const float> levels, MatrixView<const uint8_t> kept,
                 std::span<const float> kept_norms)
      : centroids(levels),
        columns(kept.columns),
        indices(kept.data, kept.data + kept.rows * kept.columns),
        norms(kept_norms.begin(), kept_norms.end()) {}

  size_t block_columns() const override { return columns; }

  void rescale(size_t row, size_t /*block*/, float factor, std::span<float> decoded) override {
    norms[row] = round_to_dtype(DType::BF16, norms[row] * factor);
    for (size_t i = 0; i < columns; ++i) decoded[i] = norms[row] * centroids[indices[row * columns + i]];
  }

  float round(size_t row, size_t column, float /*current*/, float wanted) override {
    uint8_t& index = indices[row * columns + column];
    const auto miss = [&](size_t tried) { return std::abs(norms[row] * centroids[tried] - wanted); };
    while (index > 0 && miss(index - 1) < miss(index)) --index;
    while (index + 1U < centroids.size() && miss(index + 1) < miss(index)) ++index;
    return norms[row] * centroids[index];
  }

  std::span<const float> centroids;
  size_t columns;
  std::vector<uint8_t> indices;
  std::vector<float> norms;
};

}  // namespace

GptqEncoder::GptqEncoder(const PackedModule& module, const Bases& bases, const InputStatistics& statistics,
                         Runtime& runtime)
    : runtime_(runtime),
      kernels_(input_kernels(runtime.isa)),
      rotation_(bases.rotation(module.in_features)),
      codebook_(*bases.codebook(module.in_features, module.bits)),
      quantizer_(codebook_, runtime.isa),
      hessian_(rotated_hessian(statistics.hessian)),
      held_out_hessian_(rotated_hessian(statistics.held_out_hessian)),
      feedback_(hessian_, statistics.tokens, kRotatedDamping, {}, runtime, held_out_hessian_) {}

Matrix GptqEncoder::rotate(ConstFloats rows) const {
  Matrix rotated(rows.rows, rows.columns);
  runtime_.pool.for_each(
      rows.rows, [&](size_t row) { rotation_->apply(rows.row(row), rotated.row(row), runtime_.isa); });
  return rotated;
}

Matrix GptqEncoder::rotated_hessian(ConstFloats plain) const {
  Matrix hessian = transposed(plain);
  for (size_t i = 0; i < hessian.rows(); ++i) hessian.row(i)[i] *= 1 + kDamping;
  hessian = rotate(hessian);
  hessian = transposed(hessian);
  return rotate(hessian);
}

void GptqEncoder::encode(ConstFloats rows, MatrixView<uint8_t> indices, std::span<float> norms) const {
  const Matrix rotated = rotate(rows);
  RotatedGrid grid({codebook_, quantizer_, kernels_}, indices, norms);
  feedback_.sweep(rotated, grid);
  correct_scales(rotated, indices, norms);
  const Tuner tuner{hessian_, held_out_hessian_, runtime_};
  if (!tuner.is_on()) return;
  TunableIndices tuned(codebook_.centroids, indices, norms);
  if (!tuner.improve(rotated, tuned)) return;
  std::ranges::copy(tuned.indices, indices.data);
  std::ranges::copy(tuned.norms, norms.begin());
}

void GptqEncoder::decode(MatrixView<const uint8_t> indices, std::span<const float> norms, Floats rows) const {
  std::vector<float> rotated(rows.columns);
  for (size_t row = 0; row < rows.rows; ++row) {
    const float norm = round_to_dtype(DType::BF16, norms[row]);
    std::ranges::transform(indices.row(row), rotated.begin(),
                           [&](uint8_t index) { return norm * codebook_.centroids[index]; });
    rotation_->apply_transposed(rotated, rows.row(row), runtime_.isa);
  }
}

/// The scale s that makes (w - s q) H (w - s q)ᵀ least is w H qᵀ / q H qᵀ.
void GptqEncoder::correct_scales(ConstFloats rotated, MatrixView<const uint8_t> indices,
                                 std::span<float> norms) const {
  Matrix rounded(rotated.rows, rotated.columns);
  for (size_t row = 0; row < rotated.rows; ++row) {
    for (size_t i = 0; i < rotated.columns; ++i) {
      rounded.row(row)[i] = codebook_.centroids[indices.row(row)[i]];
    }
  }
  Matrix weighted(rotated.rows, rotated.columns);
  add_product(rounded, hessian_, 1, weighted, runtime_);
  for (size_t row = 0; row < rotated.rows; ++row) {
    double with_weights = 0;
    double with_itself = 0;
    for (size_t i = 0; i < rotated.columns; ++i) {
      with_weights += double{weighted.row(row)[i]} * rotated.row(row)[i];
      with_itself += double{weighted.row(row)[i]} * rounded.row(row)[i];
    }
    if (std::isfinite(norms[row]) && with_weights > 0 && with_itself > 0) {
      norms[row] = static_cast<float>(with_weights / with_itself);
    }
  }
}

}  // namespace bitfold::orbitquant
