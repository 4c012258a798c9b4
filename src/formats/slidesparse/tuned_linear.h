#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/linear.h"
#include "backends/runtime.h"
#include "formats/slidesparse/activations.h"
#include "formats/slidesparse/stored_matrix.h"

namespace bitfold::slidesparse {

/// A module that is about to run.
struct Operand {
  const StoredMatrix& matrix;
  const std::vector<float>& bias;
  /// As `StoredMatrix::ternary_magnitudes` gives them.
  std::optional<std::vector<float>> ternary_magnitudes;
  Activations activations;
};

/// Of its codes, or of their signs if it is ternary.
std::vector<float> row_scales(const Operand& operand);
/// The signs of a row's weights, plus one.
void read_ternary_row(const StoredMatrix& matrix, size_t row, std::span<uint8_t> codes);

/// Holds each operand in the smallest form that is fast, whatever its file does.
LinearPtr tuned_linear(std::span<const Operand> operands, Runtime& runtime);

}  // namespace bitfold::slidesparse
