// What a format tells a quantizer: which values it can store. How to choose among them is not its concern.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/matrix.h"

namespace bitfold {

/// The weights that are decided together: a vector of outputs in VPTQ, a group of inputs in a sparse pattern.
struct CellShape {
  size_t rows = 1;
  size_t columns = 1;
};

/// Neighbouring columns, a cell wide. The last of a matrix may be narrower.
struct Cell {
  size_t first_column;
  size_t columns;
  /// Its place in the sweep, in columns.
  size_t position;
  /// Errors e in its columns cost eᵀ C⁻¹ e. This is C, row by row.
  std::span<const double> covariance;
};

/// The values that a format can store for one matrix.
class Grid {
 public:
  /// Some whole rows, with their scales chosen. One thread at a time uses it.
  class Strip {
   public:
    virtual ~Strip() = default;

    /// `values` has a row for each column of `cell`, and a column for each row of the strip. Finds the
    /// nearest points, and leaves each value less its point.
    virtual void round(size_t trial, const Cell& cell, Floats values) = 0;
    /// The trial that has just ended is the best so far for this row.
    virtual void keep(size_t /*trial*/, size_t /*row*/) {}
    /// Comes last, with the rows that it was fitted to.
    virtual void store(ConstFloats /*rows*/) {}
  };

  virtual ~Grid() = default;

  /// How far a row should be clipped depends on where feedback pushes its weights, which no estimate foresees
  /// well. So a grid may offer several ranges, and each row keeps the one that lost the least.
  virtual size_t trials() const { return 1; }

  /// Chooses the scales of the rows from `first_row` on. A squared error in each column has its `costs`.
  /// Threads call it at once. The sweep then works on a copy, so a strip may overwrite its rows.
  virtual std::unique_ptr<Strip> fit(size_t first_row, ConstFloats rows, std::span<const float> costs) = 0;
};

/// A strip with a code of up to a byte for each weight.
class ScalarStrip : public Grid::Strip {
 public:
  void round(size_t trial, const Cell& cell, Floats values) final {
    round_column(trial, cell.first_column, values.row(0), &tried_[cell.first_column * codes_.rows]);
  }

  void keep(size_t trial, size_t row) final {
    kept_[row] = trial;
    for (size_t column = 0; column < codes_.columns; ++column)
      codes_.row(row)[column] = tried_[column * codes_.rows + row];
  }

 protected:
  explicit ScalarStrip(MatrixView<uint8_t> codes)
      : codes_(codes), tried_(codes.rows * codes.columns), kept_(codes.rows) {}

  virtual void round_column(size_t trial, size_t column, std::span<float> values, uint8_t* codes) = 0;

  MatrixView<uint8_t> codes() const { return codes_; }
  size_t kept_trial(size_t row) const { return kept_[row]; }

 private:
  MatrixView<uint8_t> codes_;
  std::vector<uint8_t> tried_;
  std::vector<size_t> kept_;
};

}  // namespace bitfold
