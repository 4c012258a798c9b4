#include "formats/quanto/optimizers.h"

#include <array>
#include <cmath>
#include <numeric>
#include <utility>

namespace bitfold::quanto {
namespace {

void encode_symmetric(const ModuleWriter& module) {
  std::vector<AffineGrid> grids(module.layout.rows);
  module.write_codes([&](size_t first, MatrixView<uint8_t> codes) {
    for (size_t row = first; row < first + codes.rows; ++row) {
      grids[row] = module.quantize_row(row, module.read_group(row), codes.row(row - first).data());
    }
  });
  module.write_grids(grids);
}

/// With no `grids`, each group is spanned as it is read.
void encode_affine(const ModuleWriter& module, std::vector<AffineGrid> grids) {
  const bool are_chosen = !grids.empty();
  grids.resize(module.layout.groups());
  module.write_codes([&](size_t first, MatrixView<uint8_t> codes) {
    for (size_t group = first; group < first + codes.rows; ++group) {
      const std::span<const float> weights = module.read_group(group);
      if (!are_chosen) grids[group] = module.span_group(group, weights);
      module.kernels.quantize_group(weights, grids[group], codes.row(group - first).data());
    }
  });
  module.write_grids(grids);
}

void encode_by_last_axis(const ModuleWriter& module) {
  std::vector<AffineGrid> grids(module.layout.shape.back());
  module.write_codes([&](size_t /*first*/, MatrixView<uint8_t> codes) {
    const std::span<const float> weights = module.read_group(0);
    std::vector<float> slice(weights.size() / grids.size());
    for (size_t index = 0; index < grids.size(); ++index) {
      for (size_t i = 0; i < slice.size(); ++i) slice[i] = weights[i * grids.size() + index];
      grids[index] = module.span_group(0, slice);
    }
    for (size_t i = 0; i < weights.size(); ++i) {
      module.kernels.quantize_group(weights.subspan(i, 1), grids[i % grids.size()], codes.data + i);
    }
  });
  module.write_grids(grids);
}

/// In one order on every instruction set.
double sum(std::span<const float> values) {
  std::array<double, 8> sums{};
  size_t first = 0;
  for (; first + sums.size() <= values.size(); first += sums.size()) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += values[first + i];
  }
  for (const float value : values.subspan(first)) sums[0] += value;
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

struct HqqStep {
  float mean_error;              ///< of the grids that it started from
  std::vector<AffineGrid> next;  ///< their shifts, moved
};

HqqStep hqq_step(const ModuleWriter& module, const std::vector<AffineGrid>& grids, float beta) {
  const size_t width = module.layout.group_columns;
  const auto mean = [&](double total, size_t count) {
    return round_to_dtype(module.dtype, static_cast<float>(total) / static_cast<float>(count));
  };
  std::vector<AffineGrid> next = grids;
  std::vector<double> totals(grids.size());
  module.context.runtime.pool.for_each_run(
      grids.size(), module.groups_per_task(), [&](size_t first, size_t count) {
        std::vector<float> errors(width);
        std::vector<float> shifts(width);
        for (size_t group = first; group < first + count; ++group) {
          module.kernels.propose_shifts(module.read_group(group), grids[group], beta, errors.data(),
                                        shifts.data());
          totals[group] = sum(errors);
          next[group].shift = mean(sum(shifts), width);
        }
      });
  return {mean(std::accumulate(totals.begin(), totals.end(), 0.0), grids.size() * width), std::move(next)};
}

}  // namespace

void encode_nearest(const ModuleWriter& module) {
  if (!module.layout.type.is_affine()) return encode_symmetric(module);
  if (module.layout.scales_last_axis()) return encode_by_last_axis(module);
  encode_affine(module, {});
}

void encode_hqq(const ModuleWriter& module) {
  constexpr int kIterations = 20;
  constexpr double kBetaGrowth = 1.01;
  if (module.layout.scales_last_axis()) return encode_by_last_axis(module);

  std::vector<AffineGrid> grids(module.layout.groups());
  module.context.runtime.pool.for_each_run(
      grids.size(), module.groups_per_task(), [&](size_t first, size_t count) {
        for (size_t group = first; group < first + count; ++group) {
          grids[group] = module.span_group(group, module.read_group(group));
        }
      });
  double beta = 10;
  HqqStep best = hqq_step(module, grids, static_cast<float>(beta));
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    beta *= kBetaGrowth;
    HqqStep trial = hqq_step(module, best.next, static_cast<float>(beta));
    if (!(trial.mean_error < best.mean_error)) break;
    grids = std::exchange(best, std::move(trial)).next;
  }
  encode_affine(module, std::move(grids));
}

}  // namespace bitfold::quanto
