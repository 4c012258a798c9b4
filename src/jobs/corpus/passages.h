// Two short texts of many kinds, written for this project. They share no passage.
#pragma once

#include <string_view>

namespace bitfold {

/// For a model that cannot write its own, when the user gives none.
extern const std::string_view kCalibrationPassages;
/// What is scored when the user gives no text. Nothing is ever calibrated on it.
extern const std::string_view kScoredPassages;

}  // namespace bitfold
