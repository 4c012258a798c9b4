#include "formats/vptq/training.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace bitfold::vptq {
namespace {

constexpr size_t kVectorsPerTask = 256;

// Samples are in vectors for each centroid, and the least ones in vectors.
constexpr size_t kGrowthSample = 32;
constexpr size_t kLeastGrowthSample = 4096;
/// While a large codebook still grows, a thinner sample chooses nearly as well which cells to split.
constexpr size_t kMostGrowthSample = 500'000;
/// A round of growth splits one cell in this many.
constexpr size_t kCellsPerSplit = 4;

constexpr size_t kRefiningSample = 64;
constexpr size_t kLeastRefiningSample = 32768;
constexpr size_t kLastRoundFactor = 4;
constexpr size_t kMostRounds = 6;
/// Refining looks at about as many vectors as there are, or at this many if that is more.
constexpr size_t kLeastRefiningWork = 200'000;
constexpr size_t kTrainingBeam = 8;
constexpr float kOvershoot = 1.6F;

float squared_norm(std::span<const float> vector) {
  return std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0F);
}

}  // namespace

Trainer::Trainer(const Codec& codec, ConstFloats columns, std::span<const float> costs,
                 std::mt19937_64& random, Runtime& runtime)
    : codec_(codec),
      columns_(columns),
      costs_(costs),
      vectors_per_column_(columns.columns / codec.vector_len),
      random_(random),
      runtime_(runtime) {
  // Costly and far-out vectors are rare, but draw centroids of their own, so a sample must not miss them.
  importances_.reserve(columns.rows * vectors_per_column_);
  for (size_t column = 0; column < columns.rows; ++column) {
    for (size_t first = 0; first < columns.columns; first += codec.vector_len) {
      const float norm = squared_norm(columns.row(column).subspan(first, codec.vector_len));
      importances_.push_back(std::sqrt(costs[column] * (static_cast<float>(codec.vector_len) + norm)));
      total_importance_ += importances_.back();
    }
  }
}

/// Takes the vectors under evenly spaced marks along the running sum of importance. A weight makes up for
/// the chance of being passed over.
Trainer::Trial Trainer::draw(size_t size) {
  const double spacing = size < importances_.size() ? total_importance_ / static_cast<double>(size) : 0;
  double to_next_mark = spacing * static_cast<double>(random_() >> 11) * 0x1p-53;
  Trial trial;
  for (size_t vector = 0; vector < importances_.size(); ++vector) {
    const double importance = importances_[vector];
    if (importance < spacing) {
      to_next_mark -= importance;
      if (to_next_mark > 0) continue;
      to_next_mark += spacing;
    }
    trial.vectors.push_back(vector);
    trial.weights.push_back(costs_[vector / vectors_per_column_] *
                            static_cast<float>(std::max(1.0, spacing / importance)));
  }
  return trial;
}

Trainer::Trial Trainer::attempt(const Codebooks& codebooks, size_t size, size_t beam) {
  Trial trial = draw(size);
  trial.choices.resize(trial.vectors.size());
  trial.errors = Matrix(trial.vectors.size(), codec_.vector_len);
  const VectorRounder rounder(codebooks, beam, runtime_);
  runtime_.pool.for_each_run(trial.vectors.size(), kVectorsPerTask, [&](size_t first, size_t count) {
    for (size_t i = first; i < first + count; ++i) {
      const std::span<const float> column = columns_.row(trial.vectors[i] / vectors_per_column_);
      std::copy_n(&column[trial.vectors[i] % vectors_per_column_ * codec_.vector_len], codec_.vector_len,
                  trial.errors.row(i).begin());
      trial.choices[i] = rounder.round(trial.errors.row(i));
    }
  });
  return trial;
}

/// Moves each centroid by `step` times the mean error of its cell, and takes that off the errors.
void Trainer::recentre(Matrix& centroids, Index index, float step, Trial& trial) {
  const size_t length = centroids.columns();
  std::vector<double> moves(centroids.values().size());
  std::vector<double> weights(centroids.rows());
  for (size_t i = 0; i < trial.choices.size(); ++i) {
    const size_t cell = trial.choices[i].*index;
    weights[cell] += trial.weights[i];
    for (size_t j = 0; j < length; ++j) moves[cell * length + j] += trial.weights[i] * trial.errors.row(i)[j];
  }
  for (size_t cell = 0; cell < weights.size(); ++cell) {
    if (weights[cell] == 0) continue;
    for (size_t j = 0; j < length; ++j) {
      moves[cell * length + j] *= step / weights[cell];
      centroids.row(cell)[j] += static_cast<float>(moves[cell * length + j]);
    }
  }
  for (size_t i = 0; i < trial.choices.size(); ++i) {
    const double* move = &moves[trial.choices[i].*index * length];
    for (size_t j = 0; j < length; ++j) trial.errors.row(i)[j] -= static_cast<float>(move[j]);
  }
}

/// Gives the cells that lose the most a second centroid, on their worst vector. Cells that lose nothing are
/// not split.
Matrix Trainer::split(const Matrix& centroids, size_t size, Index index, const Trial& trial) {
  struct Cell {
    size_t centroid = 0;
    double loss = 0;
    float worst_loss = 0;
    size_t worst = 0;
  };
  std::vector<Cell> cells(centroids.rows());
  for (size_t i = 0; i < trial.choices.size(); ++i) {
    Cell& cell = cells[trial.choices[i].*index];
    const float loss = trial.weights[i] * squared_norm(trial.errors.row(i));
    cell.loss += loss;
    if (loss > cell.worst_loss) cell = {trial.choices[i].*index, cell.loss, loss, i};
  }
  std::erase_if(cells, [](const Cell& cell) { return cell.worst_loss == 0; });
  std::ranges::sort(cells, {}, [](const Cell& cell) { return std::pair(-cell.loss, cell.centroid); });
  cells.resize(std::min(cells.size(), size - centroids.rows()));

  Matrix grown(centroids.rows() + cells.size(), centroids.columns());
  std::ranges::copy(centroids.values(), grown.values().begin());
  for (size_t next = centroids.rows(); const Cell& cell : cells) {
    std::ranges::transform(centroids.row(cell.centroid), trial.errors.row(cell.worst),
                           grown.row(next++).begin(), std::plus());
  }
  return grown;
}

void Trainer::grow_to(size_t size, Codebooks& codebooks, Matrix& centroids, Index index) {
  const auto settle = [&] {
    const size_t sample = std::max(kGrowthSample * centroids.rows(), kLeastGrowthSample);
    Trial trial =
        attempt(codebooks, centroids.rows() < size ? std::min(sample, kMostGrowthSample) : sample, 1);
    recentre(centroids, index, 1, trial);
    return trial;
  };
  centroids = Matrix(1, codec_.vector_len);
  for (size_t before = 0; centroids.rows() > before && centroids.rows() < size;) {
    before = centroids.rows();
    const Trial trial = settle();
    centroids = split(centroids, std::min(size, before + ceil_div(before, kCellsPerSplit)), index, trial);
  }
  settle();
  // With fewer distinct vectors than centroids, the rest are zero.
  Matrix full(size, codec_.vector_len);
  std::ranges::copy(centroids.values(), full.values().begin());
  centroids = std::move(full);
}

Codebooks Trainer::grow() {
  Codebooks codebooks;
  grow_to(codec_.centroids, codebooks, codebooks.main, &Choice::main);
  if (codec_.residuals > 0) grow_to(codec_.residuals, codebooks, codebooks.residual, &Choice::residual);
  return codebooks;
}

void Trainer::refine(Codebooks& codebooks) {
  const size_t vectors = importances_.size();
  const size_t size = std::min(
      vectors, std::max(kRefiningSample * (codec_.centroids + codec_.residuals), kLeastRefiningSample));
  const size_t rounds = std::clamp<size_t>(std::max(vectors, kLeastRefiningWork) / size, 1, kMostRounds);
  for (size_t round = 1; round <= rounds; ++round) {
    // Overshooting gets there sooner. The last round undoes its noise, with a larger sample.
    Trial trial = attempt(codebooks, round < rounds ? size : kLastRoundFactor * size, kTrainingBeam);
    const float step = round < rounds ? kOvershoot : 1;
    recentre(codebooks.main, &Choice::main, step, trial);
    if (codec_.residuals > 0) recentre(codebooks.residual, &Choice::residual, step, trial);
  }
}

}  // namespace bitfold::vptq
