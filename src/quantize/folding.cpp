#include "quantize/folding.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/round_to_dtype.h"
#include "model/describe.h"
#include "quantize/calibrate.h"
#include "quantize/streams.h"
#include "weights/decode.h"

namespace bitfold {
namespace {

constexpr size_t kTokens = 2048;

/// Each matrix counts the same, whatever the size of its weights.
std::vector<double> column_energies(const Weights& weights, const LinearSpec& linear) {
  std::vector<double> energies(linear.in_features);
  Matrix row(1, linear.in_features);
  for (const LinearSpec::Part& part : linear.parts) {
    const CodedMatrix matrix = weights.projection(part, linear);
    std::vector<double> squares(energies.size());
    for (size_t index = 0; index < matrix.rows; ++index) {
      decode_rows(matrix, index, row);
      for (size_t i = 0; i < squares.size(); ++i) squares[i] += double{row.row(0)[i]} * row.row(0)[i];
    }
    const double total = std::accumulate(squares.begin(), squares.end(), 1e-30);
    for (size_t i = 0; i < squares.size(); ++i) energies[i] += squares[i] / total;
  }
  return energies;
}

std::vector<float> best_factors(const Weights& weights, const LinearSpec& linear,
                                std::span<const float> mean_squares, Folding aim) {
  // Without feedback, the best factor is the fourth root of an input's energy over that of its weights.
  // Feedback makes up for much of a weight's error at a strong input, and so leaves less to gain from the
  // first.
  const double input_power = aim == Folding::ForInputs ? 0.25 : 0.1;
  const double weight_power = aim == Folding::ForInputs ? 0.25 : 0.35;
  const std::vector<double> energies = column_energies(weights, linear);
  std::vector<double> logs(energies.size());
  double sum = 0;
  double live = 0;
  for (size_t i = 0; i < logs.size(); ++i) {
    logs[i] = input_power * std::log(mean_squares[i]) - weight_power * std::log(energies[i]);
    if (!std::isfinite(logs[i])) continue;
    sum += logs[i];
    ++live;
  }
  std::vector<float> factors(logs.size());
  std::ranges::transform(logs, factors.begin(), [&](double log) {
    return std::isfinite(log) ? Folds::nearest_factor(static_cast<float>(std::exp(log - sum / live))) : 1;
  });
  return factors;
}

}  // namespace

float Folds::nearest_factor(float wanted) {
  constexpr float kStepsInOctave = 4;
  if (!(wanted > 0)) return 1;
  return std::exp2(std::round(kStepsInOctave * std::log2(std::clamp(wanted, 0.25F, 4.0F))) / kStepsInOctave);
}

float Folds::folded_gain(float gain, float factor) {
  const float folded = round_to_dtype(DType::BF16, gain / factor);
  return factor != 1 && folded != 0 && round_to_dtype(DType::F16, folded) == folded ? folded : gain;
}

bool Folds::suits_norm(const SublayerSpec& sublayer) {
  return !sublayer.mixture && sublayer.norm && sublayer.norm->kind == NormKind::Rms &&
         sublayer.norm->weight_offset == 0;
}

const LinearSpec::Part* Folds::up_of(const SublayerSpec& sublayer) {
  const auto* mlp = sublayer.body<MlpSpec>();
  const bool is_plain = mlp != nullptr && mlp->is_gated && !sublayer.dense->inner_norm &&
                        sublayer.dense->input.parts.size() == 2;
  return is_plain ? &sublayer.dense->input.parts.back() : nullptr;
}

void Folds::fold_norm(const SublayerSpec& sublayer, std::span<const float> stored_gains,
                      std::span<const float> factors) {
  std::vector<float> folded;
  std::vector<float> exact;  // they make up for the gains' rounding too
  for (size_t i = 0; i < factors.size(); ++i) {
    folded.push_back(folded_gain(stored_gains[i], factors[i]));
    exact.push_back(folded[i] == stored_gains[i] ? 1 : stored_gains[i] / folded[i]);
  }
  if (std::ranges::equal(folded, stored_gains)) return;
  gains[sublayer.norm->module] = std::move(folded);
  for (const LinearSpec::Part& part : sublayer.dense->input.parts) columns[part.module] = exact;
}

void Folds::fold_up(const SublayerSpec& sublayer, std::span<const float> factors) {
  columns[sublayer.dense->output.parts.front().module].assign(factors.begin(), factors.end());
  std::ranges::transform(factors, std::back_inserter(rows[up_of(sublayer)->module]),
                         [](float factor) { return 1 / factor; });
}

void Folds::apply(const std::string& module, size_t first, Floats weights) const {
  const auto by_column = columns.find(module);
  const auto by_row = rows.find(module);
  for (size_t row = 0; by_column != columns.end() && row < weights.rows; ++row) {
    const float factor = by_row != rows.end() ? by_row->second[first + row] : 1;
    float* values = weights.row(row).data();
    const float* factors = by_column->second.data();
#pragma omp simd
    for (size_t i = 0; i < weights.columns; ++i) values[i] *= factor * factors[i];
  }
}

Folds choose_folds(const Weights& weights, std::span<const Window> text, const std::set<std::string>& modules,
                   Folding aim, Reporter& reporter) {
  const ModelSpec spec = describe_model(weights.checkpoint());
  const auto may_change = [&](const LinearSpec& linear) {
    return std::ranges::all_of(linear.parts,
                               [&](const LinearSpec::Part& part) { return modules.contains(part.module); });
  };
  std::map<std::string, const SublayerSpec*> watched;
  for (const LayerSpec& layer : spec.layers) {
    for (const SublayerSpec& sublayer : layer) {
      if (!Folds::suits_norm(sublayer) || !may_change(sublayer.dense->input)) continue;
      watched[sublayer.dense->input.parts.front().module] = &sublayer;
      const LinearSpec::Part* up = Folds::up_of(sublayer);
      if (up != nullptr && may_change(sublayer.dense->output) &&
          weights.checkpoint().find(up->module + ".bias") == nullptr)
        watched[sublayer.dense->output.parts.front().module] = &sublayer;
    }
  }
  std::set<std::string> names;
  for (const auto& [module, sublayer] : watched) names.insert(module);

  Folds folds;
  Progress progress(reporter, "folding", names.size());
  calibrate(weights, sample_of(text, kTokens), Calibration::Norms, names, progress,
            [&](const std::string& module, const InputStatistics& statistics) {
              const SublayerSpec& sublayer = *watched.at(module);
              if (module == sublayer.dense->input.parts.front().module) {
                folds.fold_norm(sublayer, weights.norm(*sublayer.norm).weight,
                                best_factors(weights, sublayer.dense->input, statistics.mean_squares, aim));
              } else if (folds.gains.contains(sublayer.norm->module)) {
                folds.fold_up(sublayer,
                              best_factors(weights, sublayer.dense->output, statistics.mean_squares, aim));
              }
              progress.advance();
            });
  return folds;
}

CodedMatrix FoldedWeights::projection(const LinearSpec::Part& part, const LinearSpec& spec) const {
  CodedMatrix stored = BorrowedWeights::projection(part, spec);
  if (!folds_.columns.contains(part.module)) return stored;
  const auto read_row = [&folds = folds_, module = part.module, stored](size_t row,
                                                                        std::span<std::byte> elements) {
    const Floats values{reinterpret_cast<float*>(elements.data()), 1, stored.columns()};
    decode_rows(stored, row, values);
    folds.apply(module, row, values);
  };
  return {.name = stored.name,
          .rows = stored.rows,
          .input = {stored.columns()},
          .terms = {{stored.columns(), FloatTerm{DType::F32, read_row}}},
          .bias = stored.bias};
}

LinearPtr FoldedWeights::linear(const LinearSpec& spec) const {
  return folds_.columns.contains(spec.parts.front().module) ? linear_of_projections(spec)
                                                            : BorrowedWeights::linear(spec);
}

NormWeights FoldedWeights::norm(const NormSpec& spec) const {
  return folds_.gains.contains(spec.module) ? NormWeights{folds_.gains.at(spec.module)}
                                            : BorrowedWeights::norm(spec);
}

}  // namespace bitfold
