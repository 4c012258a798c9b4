#include "quantize/error_feedback.h"

#include <algorithm>

#include "backends/cpu/linear_algebra.h"
#include "base/arithmetic.h"
#include "quantize/hessian.h"

namespace bitfold {
namespace {

/// Errors of earlier blocks arrive in one product.
constexpr size_t kBlockColumns = 24;

}  // namespace

ErrorFeedback::ErrorFeedback(ConstFloats hessian, size_t tokens, float damping, CellShape cell,
                             Runtime& runtime)
    : runtime_(runtime),
      strip_rows_(round_up(kStripRows, cell.rows)),
      order_(order_by_energy(hessian, cell.columns)),
      column_costs_(order_.size()) {
  auto [upper, notes] = factor_with_relative_damping(hessian, tokens, damping, order_, runtime);
  for (size_t position = 0; position < order_.size(); ++position) {
    const float pivot = upper.row(position)[position];
    variances_.push_back(double{pivot} * pivot);
    column_costs_[order_[position]] = static_cast<float>(cost(position));
    for (float& value : upper.row(position)) value /= pivot;
  }
  shares_ = transposed(upper);
  notes_ = std::move(notes);
  list_cells(cell.columns);
}

void ErrorFeedback::list_cells(size_t cell_columns) {
  covariances_.resize(order_.size() * cell_columns);
  for (size_t first = 0; first < order_.size(); first += cells_.back().columns) {
    const size_t size = std::min<size_t>(cell_columns, order_.size() - order_[first]);
    const ConstFloats shares = shares_.view().block(first, first, size, size);
    const std::span<double> covariance(&covariances_[first * cell_columns], size * size);
    for (size_t a = 0; a < size; ++a) {
      for (size_t b = 0; b < size; ++b) {
        for (size_t k = 0; k <= std::min(a, b); ++k)
          covariance[a * size + b] += variances_[first + k] * shares.row(a)[k] * shares.row(b)[k];
      }
    }
    cells_.push_back({order_[first], size, first, covariance});
  }
}

void ErrorFeedback::sweep(size_t rows, FunctionRef<void(size_t, Floats)> read, Grid& grid) const {
  runtime_.pool.for_each_run(rows, strip_rows_, [&](size_t first, size_t count) {
    Matrix strip(count, order_.size());
    read(first, strip);
    sweep_strip(first, strip, grid);
  });
}

void ErrorFeedback::sweep(ConstFloats weights, Grid& grid) const {
  runtime_.pool.for_each_run(weights.rows, strip_rows_, [&](size_t first, size_t count) {
    sweep_strip(first, weights.slice_rows(first, count), grid);
  });
}

void ErrorFeedback::sweep_strip(size_t first_row, ConstFloats rows, Grid& grid) const {
  const std::unique_ptr<Grid::Strip> strip = grid.fit(first_row, rows, column_costs_);
  const Matrix columns = transposed(rows);
  Matrix errors(rows.columns, rows.rows);
  std::vector<double> least(rows.rows);
  for (size_t trial = 0; trial < grid.trials(); ++trial) {
    for (size_t position = 0; position < order_.size(); ++position)
      std::ranges::copy(columns.row(order_[position]), errors.row(position).begin());
    run_trial(trial, *strip, errors);

    std::vector<double> losses(rows.rows);
    for (size_t position = 0; position < order_.size(); ++position) {
      const float* error = errors.row(position).data();
      const double weight = cost(position);
#pragma omp simd
      for (size_t row = 0; row < rows.rows; ++row) losses[row] += weight * error[row] * error[row];
    }
    for (size_t row = 0; row < rows.rows; ++row) {
      if (trial > 0 && !(losses[row] < least[row])) continue;
      least[row] = losses[row];
      strip->keep(trial, row);
    }
  }
  strip->store(rows);
}

void ErrorFeedback::run_trial(size_t trial, Grid::Strip& strip, Floats errors) const {
  for (auto cell = cells_.begin(); cell != cells_.end();) {
    const size_t first = cell->position;
    const auto block_end = std::find_if(
        cell, cells_.end(), [&](const Cell& next) { return next.position >= first + kBlockColumns; });
    const size_t size = (block_end == cells_.end() ? order_.size() : block_end->position) - first;
    add_product(shares_.view().block(first, 0, size, first), errors.slice_rows(0, first), -1,
                errors.slice_rows(first, size), runtime_);

    for (; cell != block_end; ++cell) {
      const size_t start = cell->position;
      const size_t end = start + cell->columns;
      for (size_t position = start; position < end; ++position) feed_back(first, start, position, errors);
      strip.round(trial, *cell, errors.slice_rows(start, cell->columns));
      // What a cell's later columns differ by is partly the making up for its earlier ones, and no error.
      for (size_t position = start + 1; position < end; ++position)
        feed_back(start, position, position, errors);
    }
  }
}

void ErrorFeedback::feed_back(size_t first, size_t end, size_t position, Floats errors) const {
  float* values = errors.row(position).data();
  for (size_t earlier = first; earlier < end; ++earlier) {
    const float share = shares_.row(position)[earlier];
    const float* error = errors.row(earlier).data();
#pragma omp simd
    for (size_t i = 0; i < errors.columns; ++i) values[i] -= share * error[i];
  }
}

}  // namespace bitfold
