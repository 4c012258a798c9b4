// One coordinate t of a random unit vector in d dimensions has a density proportional to (1 - t²)^((d - 3) /
// 2). Only ratios of integrals are needed, so it is never normalised.
#include "formats/orbitquant/storage/codebook.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>
#include <utility>

namespace bitfold::orbitquant {
namespace {

using Vector = std::vector<double>;

/// (1 - t²)^exponent, without the rounding of 1 - t² that a large exponent would magnify.
double falloff(double t, double exponent) { return std::exp(exponent * std::log1p(-t * t)); }

/// The lower edge of `cell`, or for one past the last cell, 1.
double edge(const Vector& centroids, size_t cell, double lowest) {
  if (cell == 0) return lowest;
  return cell == centroids.size() ? 1 : (centroids[cell - 1] + centroids[cell]) / 2;
}

// Version 1 is defined by its procedure: a fixed number of Lloyd's steps on a fixed grid.

/// As torch's linspace rounds it. That matters, because edges of cells land on points of the grid.
Vector legacy_grid() {
  constexpr int kSteps = 20000;
  constexpr double kEnd = 1 - 1e-6;
  constexpr double kStep = 2 * kEnd / kSteps;
  Vector grid(kSteps + 1);
  for (int i = 0; i <= kSteps; ++i) {
    grid[i] = i < kSteps / 2 ? std::fma(kStep, i, -kEnd) : std::fma(-kStep, kSteps - i, kEnd);
  }
  return grid;
}

double legacy_mean(const Vector& grid, const Vector& weights, double low, double high) {
  double mass = 0;
  double moment = 0;
  for (size_t i = std::ranges::lower_bound(grid, low) - grid.begin(); i < grid.size() && grid[i] <= high;
       ++i) {
    mass += weights[i];
    moment += weights[i] * grid[i];
  }
  return mass > 0 ? moment / mass : (low + high) / 2;
}

Vector legacy_centroids(double width, size_t levels) {
  const Vector grid = legacy_grid();
  Vector weights(grid.size());
  std::ranges::transform(grid, weights.begin(), [&](double t) { return falloff(t, (width - 3) / 2); });
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight /= total;
  Vector cumulative(grid.size());
  std::partial_sum(weights.begin(), weights.end(), cumulative.begin());

  Vector centroids(levels);
  for (size_t k = 0; k < levels; ++k) {
    const double share = (static_cast<double>(k) + 0.5) / static_cast<double>(levels);
    centroids[k] = grid[std::ranges::lower_bound(cumulative, share) - cumulative.begin()];
  }
  constexpr int kSteps = 80;
  Vector means(levels);
  for (int step = 0; step < kSteps; ++step) {
    for (size_t k = 0; k < levels; ++k) {
      means[k] = legacy_mean(grid, weights, edge(centroids, k, -1), edge(centroids, k + 1, -1));
    }
    double movement = 0;
    for (size_t k = 0; k < levels; ++k) {
      const double symmetric = (means[k] - means[levels - 1 - k]) / 2;
      movement = std::max(movement, std::abs(symmetric - std::exchange(centroids[k], symmetric)));
    }
    if (movement < 1e-10) break;
  }
  return centroids;
}

// Version 2 is the fixed point of Lloyd's step, on the positive half. Repeating the step takes minutes at 8
// bits. But a cell's mean depends on three centroids only, so Newton's method needs a few tridiagonal solves.

/// Beyond this angle, where t = sin(angle), the density is too small to count.
double widest_angle(double width) { return std::min(std::numbers::pi / 2, 14 / std::sqrt(width)); }

/// By Gauss-Legendre quadrature over the angle, in which the integrand is smooth at any width.
double cell_mass(double width, double low, double high) {
  constexpr std::array<std::array<double, 2>, 5> kNodesAndWeights = {
      {{-0.906179845938664, 0.23692688505618908},
       {-0.5384693101056831, 0.47862867049936647},
       {0, 0.5688888888888889},
       {0.5384693101056831, 0.47862867049936647},
       {0.906179845938664, 0.23692688505618908}}};
  constexpr double kPanelsPerDeviation = 10;
  const double start = std::asin(low);
  const double span = std::min(std::asin(high), widest_angle(width)) - start;
  const auto panels = static_cast<int>(std::ceil(span * std::sqrt(width) * kPanelsPerDeviation));
  const double radius = span / panels / 2;
  double sum = 0;
  for (int panel = 0; panel < panels; ++panel) {
    for (const auto& [node, weight] : kNodesAndWeights) {
      sum += weight * falloff(std::sin(start + (2 * panel + 1 + node) * radius), (width - 2) / 2);
    }
  }
  return sum * radius;
}

double cell_moment(double width, double low, double high) {
  const double exponent = (width - 1) / 2;
  const double log_ratio = std::log1p((low - high) * (low + high) / (1 - low * low));
  const double share_within = high < 1 ? -std::expm1(exponent * log_ratio) : 1;
  return falloff(low, exponent) * share_within / (2 * exponent);
}

/// Each centroid should be the mean of its cell, whose edges move by half as much as the centroids beside
/// them. The equations are eliminated as they are formed.
void take_newton_step(double width, Vector& centroids) {
  const auto density = [&](double t) { return falloff(t, (width - 3) / 2); };
  Vector moves(centroids.size());
  Vector pull_of_next(centroids.size());
  for (size_t k = 0; k < centroids.size(); ++k) {
    const double low = edge(centroids, k, 0);
    const double high = edge(centroids, k + 1, 0);
    const double mass = cell_mass(width, low, high);
    const double mean = cell_moment(width, low, high) / mass;
    const double from_above = high < 1 ? density(high) * (high - mean) / mass / 2 : 0;
    double pivot = 1 - from_above;
    moves[k] = mean - centroids[k];
    if (k > 0) {
      const double from_below = density(low) * (mean - low) / mass / 2;
      pivot -= from_below * (1 + pull_of_next[k - 1]);
      moves[k] += from_below * moves[k - 1];
    }
    moves[k] /= pivot;
    pull_of_next[k] = from_above / pivot;
  }
  double move = 0;
  for (size_t k = centroids.size(); k-- > 0;) {
    move = moves[k] + pull_of_next[k] * move;
    centroids[k] += move;
  }
}

/// Equal shares of the density's cube root, which the optimum tends to as the levels grow in number.
Vector first_guess(double width, size_t levels) {
  constexpr size_t kSteps = 8192;
  const double step = widest_angle(width) / kSteps;
  Vector cumulative(kSteps);
  for (size_t i = 0; i < kSteps; ++i) {
    cumulative[i] = falloff(std::sin((static_cast<double>(i) + 0.5) * step), width / 6);
  }
  std::partial_sum(cumulative.begin(), cumulative.end(), cumulative.begin());
  Vector centroids(levels);
  for (size_t k = 0; k < levels; ++k) {
    const double share = (static_cast<double>(k) + 0.5) / static_cast<double>(levels);
    const auto steps = std::ranges::lower_bound(cumulative, share * cumulative.back()) - cumulative.begin();
    centroids[k] = std::sin(static_cast<double>(steps) * step);
  }
  return centroids;
}

Vector converged_centroids(double width, size_t levels) {
  constexpr int kNewtonSteps = 8;
  Vector positive = first_guess(width, levels / 2);
  for (int step = 0; step < kNewtonSteps; ++step) take_newton_step(width, positive);

  Vector centroids;
  std::transform(positive.rbegin(), positive.rend(), std::back_inserter(centroids), std::negate{});
  centroids.insert(centroids.end(), positive.begin(), positive.end());
  return centroids;
}

}  // namespace

// A normal distribution is close enough for weighing errors.
Codebook with_probabilities(Codebook codebook, size_t width) {
  double below = 0;
  for (const float boundary : codebook.boundaries) {
    const double cumulative = std::erfc(-boundary * std::sqrt(static_cast<double>(width) / 2)) / 2;
    codebook.probabilities.push_back(cumulative - below);
    below = cumulative;
  }
  codebook.probabilities.push_back(1 - below);
  return codebook;
}

Codebook solve_codebook(size_t width, size_t bits, size_t version) {
  const auto solve = version == 1 ? legacy_centroids : converged_centroids;
  const Vector centroids = solve(static_cast<double>(width), size_t{1} << bits);
  Codebook codebook;
  for (size_t k = 0; k < centroids.size(); ++k) {
    codebook.centroids.push_back(static_cast<float>(centroids[k]));
    if (k > 0) codebook.boundaries.push_back(static_cast<float>(edge(centroids, k, -1)));
  }
  return with_probabilities(std::move(codebook), width);
}

}  // namespace bitfold::orbitquant
