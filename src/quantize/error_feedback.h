// The one rounding sweep. It is GPTQ (Frantar and others, 2023) on a grid of scalars, SparseGPT on a grid of
// sparse groups, and VPTQ on one of vectors. Cells are rounded one by one, and each first takes on what best
// makes up for the errors before it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/runtime.h"
#include "base/function_ref.h"
#include "quantize/grid.h"
#include "quantize/splitting.h"

namespace bitfold {

class ErrorFeedback {
 public:
  /// Enough rows to repay a pass over the Hessian's factor, and few enough to stay in the cache. Every usual
  /// vector length divides it.
  static constexpr size_t kStripRows = 48;
  /// The usual share of each input's energy that is added to it.
  static constexpr float kDamping = 0.04F;

  /// The first arguments are those of `factor_with_relative_damping`. Given the Hessian of other text, which
  /// it borrows, it also tries `Splitting`, and each row keeps whichever does better there.
  ErrorFeedback(ConstFloats hessian, size_t tokens, float damping, CellShape cell, Runtime& runtime,
                ConstFloats held_out_hessian = {});

  ErrorFeedback(const ErrorFeedback&) = delete;
  ErrorFeedback& operator=(const ErrorFeedback&) = delete;

  /// The original column at each position.
  const std::vector<uint32_t>& order() const { return order_; }
  /// The loss is the sum of each position's squared rounding errors times this.
  double cost(size_t position) const { return 1 / variances_[position]; }
  const std::vector<std::string>& notes() const { return notes_; }

  /// Outputs do not affect one another, so threads share strips of rows, and read each when they come to it.
  void sweep(size_t rows, FunctionRef<void(size_t first_row, Floats rows)> read, Grid& grid) const;
  void sweep(ConstFloats weights, Grid& grid) const;

 private:
  class Band;

  void list_cells(size_t cell_columns);
  void for_each_band(size_t rows, FunctionRef<void(size_t first_row, size_t count)> work) const;
  void sweep_band(size_t first_row, ConstFloats rows, Grid& grid) const;
  /// The first of `cells`, up to about `columns`. Their positions take on the errors from `since` up to them.
  /// Each row of `errors` is a position, and comes in as weights.
  std::span<const Cell> begin_block(std::span<const Cell> cells, size_t columns, size_t since,
                                    Floats errors) const;
  void round_panel(size_t trial, std::span<const Cell> cells, Grid::Strip& strip, Floats errors) const;
  /// Takes from the row at `position` its shares of the errors from `first` up to `end`.
  void feed_back(size_t first, size_t end, size_t position, Floats errors) const;

  Runtime& runtime_;
  size_t strip_rows_;
  std::vector<uint32_t> order_;
  /// Row q says how much of each earlier error is taken from position q.
  Matrix shares_;
  std::vector<double> variances_;
  std::vector<float> column_costs_;
  /// In the order of the sweep. They point into `covariances_`.
  std::vector<Cell> cells_;
  std::vector<double> covariances_;
  std::vector<std::string> notes_;
  ConstFloats held_out_hessian_;
  std::optional<Splitting> splitting_;
};

}  // namespace bitfold
