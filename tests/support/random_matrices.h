// CodedMatrices that no format need be able to store: every kind of term at every width, behind every stage.
#pragma once

#include <numeric>
#include <random>

#include <fmt/core.h>

#include "support/models.h"
#include "weights/coded_matrix.h"

namespace bitfold::test {

inline CodeReader random_codes(size_t levels) {
  return [levels](size_t row, std::span<uint8_t> codes) {
    std::mt19937 random(static_cast<uint32_t>(row));
    for (uint8_t& code : codes) code = static_cast<uint8_t>(random() % levels);
  };
}

/// Uneven, like a normal distribution's, and for values of about `spread`.
inline CodebookPtr bell_codebook(size_t bits, float spread) {
  Codebook codebook;
  const size_t levels = size_t{1} << bits;
  for (size_t i = 0; i < levels; ++i) {
    const float place = (2 * static_cast<float>(i) + 1) / static_cast<float>(levels) - 1;
    codebook.centroids.push_back(spread * (2 * place + place * place * place));
    if (i > 0) codebook.boundaries.push_back(std::midpoint(codebook.centroids[i - 1], codebook.centroids[i]));
  }
  return std::make_shared<const Codebook>(std::move(codebook));
}

inline AffineTerm random_affine_term(size_t bits, size_t group_columns) {
  const auto read_factors = [bits](size_t row, std::span<float> scales, std::span<float> shifts) {
    for (size_t i = 0; i < scales.size(); ++i) {
      scales[i] = static_cast<float>(1 + (row + 3 * i) % 7) / 8;
      shifts[i] = scales[i] * static_cast<float>(size_t{1} << (bits - 1));
    }
  };
  return {bits, group_columns, DType::BF16, random_codes(size_t{1} << bits), read_factors};
}

inline std::vector<CodedMatrix> random_coded_matrices(size_t rows, size_t columns) {
  std::mt19937 random(1);
  Transform rotation{std::vector<uint32_t>(columns), std::vector(columns, -1.0F), 32};
  std::iota(rotation.sources.begin(), rotation.sources.end(), 0);
  std::ranges::shuffle(rotation.sources, random);
  const auto transform = std::make_shared<const Transform>(rotation);
  const RoundDirection direction{bell_codebook(4, 1 / std::sqrt(static_cast<float>(columns))), 1e-10F};
  const std::vector<InputStage> stages = {{columns},
                                          {columns, transform},
                                          {columns, nullptr, RoundByPeak{DType::I8}},
                                          {columns, transform, RoundByScale{DType::I8, 0.04F}},
                                          {columns, transform, direction}};
  const Matrix bias = random_matrix(1, rows, random);

  std::vector<CodedMatrix> matrices;
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    const auto add = [&](const char* kind, size_t bits, auto codes, std::vector<float> scales) {
      matrices.push_back({fmt::format("{} of {} bits, stage {}", kind, bits, stage),
                          rows,
                          stages[stage],
                          {{columns, std::move(codes)}},
                          std::move(scales),
                          {bias.values().begin(), bias.values().end()}});
    };
    for (const size_t bits : {2, 3, 4, 5, 6, 8}) {
      add("table", bits, TableTerm{bell_codebook(bits, 1), random_codes(size_t{1} << bits)},
          std::vector(rows, 0.5F));
      if (bits < 8) add("affine", bits, random_affine_term(bits, bits % 2 == 0 ? 32 : columns), {});
    }
  }
  return matrices;
}

}  // namespace bitfold::test
