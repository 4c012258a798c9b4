#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/matrix.h"

namespace bitfold {

/// What an encoder needs to know of each module's inputs.
enum class Calibration { None, Norms, Hessian };

/// The largest magnitude in each window of the calibration text.
struct Peaks {
  std::vector<float> inputs;
  std::map<std::string, std::vector<float>> outputs;  ///< of each module that has these inputs
};

/// One module's inputs x over the calibration text.
struct InputStatistics {
  size_t tokens = 0;
  std::vector<float> mean_squares;  ///< E[x²], column by column
  Matrix hessian;                   ///< E[x xᵀ], whole and symmetric; with `Calibration::Hessian` only
  Peaks peaks{};
  /// Of other text. If it has rows, encoders tune what they have rounded, and keep what does better on this.
  Matrix held_out_hessian{};
  /// The module is of an expert that the text seldom reached, so most of this is from other tokens.
  bool is_borrowed = false;
};

}  // namespace bitfold
