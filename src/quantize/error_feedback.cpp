#include "quantize/error_feedback.h"

#include <algorithm>

#include "backends/cpu/linear_algebra.h"
#include "base/arithmetic.h"
#include "quantize/hessian.h"

namespace bitfold {
namespace {

/// Errors of earlier blocks arrive in one product.
constexpr size_t kBlockColumns = 24;
/// Those of earlier panels arrive in one product for many strips, which is large enough for a GPU.
constexpr size_t kDevicePanelColumns = 1024;
constexpr size_t kDeviceBandWeights = size_t{1} << 26;

}  // namespace

ErrorFeedback::ErrorFeedback(ConstFloats hessian, size_t tokens, float damping, CellShape cell,
                             Runtime& runtime, ConstFloats held_out_hessian)
    : runtime_(runtime),
      strip_rows_(round_up(kStripRows, cell.rows)),
      order_(order_by_energy(hessian, cell.columns)),
      variances_(order_.size()),
      column_costs_(order_.size()),
      held_out_hessian_(held_out_hessian) {
  auto [upper, notes] = factor_with_relative_damping(hessian, tokens, damping, order_, runtime);
  for_each_row(order_.size(), runtime.pool, [&, &factor = upper](size_t position) {
    const float pivot = factor.row(position)[position];
    variances_[position] = double{pivot} * pivot;
    column_costs_[order_[position]] = static_cast<float>(cost(position));
    for (float& value : factor.row(position)) value /= pivot;
  });
  shares_ = transposed(upper, runtime.pool);
  notes_ = std::move(notes);
  list_cells(cell.columns);
  if (held_out_hessian.rows > 0) splitting_.emplace(hessian, tokens, cell.columns, runtime);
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

/// Strips that go through the sweep in step. Without a GPU, that is only ever one.
class ErrorFeedback::Band {
 public:
  Band(const ErrorFeedback& feedback, size_t first_row, ConstFloats rows, Grid& grid)
      : feedback_(feedback),
        strips_(ceil_div(rows.rows, feedback.strip_rows_)),
        // The gap keeps a strip's rows out of one another's places in the cache.
        storage_(rows.columns, rows.rows + (strips_.size() > 1 ? kCacheLine / sizeof(float) : 0)),
        errors_(storage_.view().slice_columns(0, rows.rows)),
        kept_errors_(feedback.splitting_ ? rows.columns : 0, rows.rows) {
    for_each_strip([&](Strip& strip) {
      const size_t first = strip.first = (&strip - strips_.data()) * feedback.strip_rows_;
      strip.rows = rows.slice_rows(first, std::min(feedback.strip_rows_, rows.rows - first));
      strip.errors = errors_.slice_columns(first, strip.rows.rows);
      strip.grid = grid.fit(first_row + first, strip.rows, feedback.column_costs_);
      strip.columns = transposed(strip.rows);
      strip.least.resize(strip.rows.rows);
      strip.kept_trials.resize(strip.rows.rows);
    });
  }

  void run_trial(size_t trial) {
    for_each_strip([&](const Strip& strip) {
      for (size_t position = 0; position < errors_.rows; ++position)
        std::ranges::copy(strip.columns.row(feedback_.order_[position]), strip.errors.row(position).begin());
    });
    const size_t panel_columns = feedback_.runtime_.backend ? kDevicePanelColumns : errors_.rows;
    for (std::span<const Cell> left = feedback_.cells_; !left.empty();) {
      const std::span<const Cell> panel = feedback_.begin_block(left, panel_columns, 0, errors_);
      for_each_strip(
          [&](const Strip& strip) { feedback_.round_panel(trial, panel, *strip.grid, strip.errors); });
      left = left.subspan(panel.size());
    }
    for_each_strip([&](Strip& strip) { keep_best(trial, strip); });
  }

  /// A strip's rows all take the ranges of the trial that most of them kept.
  void try_splitting() {
    const auto usual_trial = [](const Strip& strip) {
      return std::ranges::max(strip.kept_trials, {},
                              [&](size_t trial) { return std::ranges::count(strip.kept_trials, trial); });
    };
    const Splitting& splitting = feedback_.splitting_.value();
    Matrix weights(errors_.rows, errors_.columns);
    for_each_strip([&](const Strip& strip) {
      add_rows(strip.columns, 1, weights.view().slice_columns(strip.first, strip.rows.rows));
    });
    const std::vector<double> losses = held_out_losses(splitting.run(weights, errors_, [&] {
      for_each_strip([&](const Strip& strip) {
        const size_t trial = usual_trial(strip);
        for (const Cell& cell : splitting.cells())
          strip.grid->round(trial, cell, strip.errors.slice_rows(cell.position, cell.columns));
      });
    }));
    const std::vector<double> to_beat = held_out_losses(swept_errors());
    for_each_strip([&](const Strip& strip) {
      for (size_t row = 0; row < strip.rows.rows; ++row) {
        if (losses[strip.first + row] < to_beat[strip.first + row]) strip.grid->keep(usual_trial(strip), row);
      }
    });
  }

  void store() {
    for_each_strip([](const Strip& strip) { strip.grid->store(strip.rows); });
  }

 private:
  struct Strip {
    size_t first;
    ConstFloats rows;
    Floats errors;
    std::unique_ptr<Grid::Strip> grid;
    Matrix columns;
    std::vector<double> least;
    std::vector<size_t> kept_trials;
  };

  void for_each_strip(FunctionRef<void(Strip&)> work) {
    feedback_.runtime_.pool.for_each(strips_.size(), [&](size_t index) { work(strips_[index]); });
  }

  /// The weights less what was kept, with a row for each input.
  Matrix swept_errors() const {
    Matrix by_position(errors_.rows, errors_.columns);
    add_product(feedback_.shares_, kept_errors_, 1, by_position, feedback_.runtime_);
    Matrix errors(errors_.rows, errors_.columns);
    for (size_t position = 0; position < errors.rows(); ++position)
      std::ranges::copy(by_position.row(position), errors.row(feedback_.order_[position]).begin());
    return errors;
  }

  std::vector<double> held_out_losses(ConstFloats errors) const {
    Matrix weighted(errors.rows, errors.columns);
    add_product(feedback_.held_out_hessian_, errors, 1, weighted, feedback_.runtime_);
    std::vector<double> losses(errors.columns);
    for (size_t input = 0; input < errors.rows; ++input) {
      for (size_t row = 0; row < errors.columns; ++row)
        losses[row] += double{weighted.row(input)[row]} * errors.row(input)[row];
    }
    return losses;
  }

  void keep_best(size_t trial, Strip& strip) {
    std::vector<double> losses(strip.rows.rows);
    for (size_t position = 0; position < errors_.rows; ++position) {
      const float* error = strip.errors.row(position).data();
      const double weight = feedback_.cost(position);
#pragma omp simd
      for (size_t row = 0; row < strip.rows.rows; ++row) losses[row] += weight * error[row] * error[row];
    }
    for (size_t row = 0; row < losses.size(); ++row) {
      if (trial > 0 && !(losses[row] < strip.least[row])) continue;
      strip.least[row] = losses[row];
      strip.grid->keep(trial, row);
      strip.kept_trials[row] = trial;
      for (size_t position = 0; feedback_.splitting_ && position < errors_.rows; ++position)
        kept_errors_.row(position)[strip.first + row] = strip.errors.row(position)[row];
    }
  }

  const ErrorFeedback& feedback_;
  std::vector<Strip> strips_;
  Matrix storage_;
  Floats errors_;
  /// Only for splitting: those of each row's best trial.
  Matrix kept_errors_;
};

void ErrorFeedback::for_each_band(size_t rows, FunctionRef<void(size_t, size_t)> work) const {
  if (!runtime_.backend) return runtime_.pool.for_each_run(rows, strip_rows_, work);
  const size_t band_rows = round_up(ceil_div(kDeviceBandWeights, order_.size()), strip_rows_);
  for (size_t first = 0; first < rows; first += band_rows) work(first, std::min(band_rows, rows - first));
}

void ErrorFeedback::sweep(size_t rows, FunctionRef<void(size_t, Floats)> read, Grid& grid) const {
  for_each_band(rows, [&](size_t first_row, size_t band_rows) {
    Matrix band(band_rows, order_.size());
    runtime_.pool.for_each_run(band_rows, strip_rows_, [&](size_t first, size_t count) {
      read(first_row + first, band.view().slice_rows(first, count));
    });
    sweep_band(first_row, band, grid);
  });
}

void ErrorFeedback::sweep(ConstFloats weights, Grid& grid) const {
  for_each_band(weights.rows, [&](size_t first, size_t count) {
    sweep_band(first, weights.slice_rows(first, count), grid);
  });
}

void ErrorFeedback::sweep_band(size_t first_row, ConstFloats rows, Grid& grid) const {
  Band band(*this, first_row, rows, grid);
  for (size_t trial = 0; trial < grid.trials(); ++trial) band.run_trial(trial);
  if (splitting_) band.try_splitting();
  band.store();
}

std::span<const Cell> ErrorFeedback::begin_block(std::span<const Cell> cells, size_t columns, size_t since,
                                                 Floats errors) const {
  const size_t first = cells.front().position;
  const std::span block(cells.begin(), std::ranges::lower_bound(cells, first + columns, {}, &Cell::position));
  const size_t size = block.back().position + block.back().columns - first;
  if (first > since) {
    add_product(shares_.view().block(first, since, size, first - since),
                errors.slice_rows(since, first - since), -1, errors.slice_rows(first, size), runtime_);
  }
  return block;
}

void ErrorFeedback::round_panel(size_t trial, std::span<const Cell> cells, Grid::Strip& strip,
                                Floats errors) const {
  for (const size_t since = cells.front().position; !cells.empty();) {
    const std::span<const Cell> block = begin_block(cells, kBlockColumns, since, errors);
    for (const Cell& cell : block) {
      const size_t start = cell.position;
      const size_t end = start + cell.columns;
      for (size_t position = start; position < end; ++position)
        feed_back(block.front().position, start, position, errors);
      strip.round(trial, cell, errors.slice_rows(start, cell.columns));
      // What a cell's later columns differ by is partly the making up for its earlier ones, and no error.
      for (size_t position = start + 1; position < end; ++position)
        feed_back(start, position, position, errors);
    }
    cells = cells.subspan(block.size());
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
