#include "formats/gptq.h"

#include <algorithm>

namespace bitfold {

OptionSpec rounding_option() {
  return {"--rounding", "NAME", "nearest (default), or gptq, which calibrates; for quanto and orbitquant"};
}

bool wants_gptq(const Options& options) {
  return options.choice("--rounding", {"nearest", "gptq"}) == "gptq";
}

std::vector<size_t> round_best_of(size_t trials, const ErrorFeedback& feedback, ConstFloats rows,
                                  TrialRounding round, MatrixView<uint8_t> codes) {
  const std::vector<uint32_t>& order = feedback.order();
  Matrix columns(rows.columns, rows.rows);
  for (size_t position = 0; position < order.size(); ++position) {
    for (size_t row = 0; row < rows.rows; ++row) columns.row(position)[row] = rows.row(row)[order[position]];
  }

  std::vector<size_t> kept(rows.rows);
  std::vector<double> least(rows.rows);
  std::vector<uint8_t> tried(rows.columns * rows.rows);
  for (size_t trial = 0; trial < trials; ++trial) {
    std::vector<double> losses(rows.rows);
    feedback.sweep(columns, [&](size_t position, std::span<float> values) {
      round(trial, order[position], values, &tried[order[position] * rows.rows]);
      const double cost = feedback.cost(position);
#pragma omp simd
      for (size_t row = 0; row < values.size(); ++row) losses[row] += cost * values[row] * values[row];
    });
    for (size_t row = 0; row < rows.rows; ++row) {
      if (trial > 0 && !(losses[row] < least[row])) continue;
      kept[row] = trial;
      least[row] = losses[row];
      for (size_t column = 0; column < rows.columns; ++column) {
        codes.row(row)[column] = tried[column * rows.rows + row];
      }
    }
  }
  return kept;
}

}  // namespace bitfold
