// The layouts that the CUDA back end holds weights in. lowering.h makes them from a CodedMatrix.
//
//   y[row] = round(scales[row] * (weights[row] . x') + offsets[row] * (input.offsets . x) + bias[row])
//
// where x' is the token x as `Input` transforms and rounds it.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "weights/blocks.h"

namespace bitfold::device {

enum class Rounding {
  None,
  ByPeak,     ///< to `codes`, with the token's largest value at the largest code
  ByScale,    ///< to `codes`, in units of `scale`
  Direction,  ///< divided by the token's length plus `epsilon`, then to `levels` in units of `scale`
};

/// What happens to a token on its way in, in the order of the members.
struct Input {
  size_t features = 0;
  std::vector<float> offsets{};  ///< one a feature, or none

  /// Column i is feature `sources[i]` times `factors[i]`. If both are empty, columns are features.
  std::vector<uint32_t> sources{};
  std::vector<float> factors{};
  /// The orthonormal Hadamard transform of each run of this many columns.
  size_t hadamard_block = 1;

  Rounding rounding = Rounding::None;
  DType codes = DType::I8;  ///< I8 or a float8; for a direction, I8 if the levels are such, and F32 if not
  float scale = 1;
  /// A value above i of the ascending boundaries takes `levels[i]`. Levels are a power of two, up to 256.
  std::vector<float> boundaries{};
  std::vector<float> levels{};
  float epsilon = 0;

  size_t columns() const { return sources.empty() ? features : sources.size(); }
  /// The rounded values are whole numbers that fit int8.
  bool gives_bytes() const { return rounding != Rounding::None && codes == DType::I8; }
  bool operator==(const Input&) const = default;
};

/// How a `Matrix` gives its rows.
enum class Coding {
  Plain,    ///< `read_row`: elements of `dtype`, which is I8, a float8 or a dense float
  Table,    ///< `read_row`: a byte for each code of `bits`, which stands for `table[code]`
  Blocks,   ///< `read_blocks`: codes of `bits`, and their factors
  Vectors,  ///< `read_fields`: a field for each column of `vector_len` rows
};

/// As a `BlockLayout`, but a row's last block may be short.
struct Blocks {
  size_t group_columns = 0;
  size_t block_columns = 0;
  size_t multiplier_bits = 0;
  bool has_mins = false;
  /// A code stands for `Scheme::table[code]`, or else for itself plus `lowest`.
  bool has_table = false;
  int lowest = 0;

  bool operator==(const Blocks&) const = default;
};

/// Neighbouring matrices of one scheme run as a single product.
struct Scheme {
  Input input;
  Coding coding = Coding::Plain;
  DType dtype = DType::I8;
  size_t bits = 0;
  std::array<int8_t, 16> table{};
  Blocks blocks{};
  /// If not 0, the weights are I8 and also have a 2:4 form, slid from groups of this many columns.
  size_t slid_group = 0;
  /// Outputs are rounded to these codes, in units of `Matrix::output_scale`.
  std::optional<DType> output_codes{};

  bool operator==(const Scheme&) const = default;
};

/// A column's field holds the index of a centroid, and above it that of a residual to add.
struct Codebooks {
  size_t vector_len = 0;
  size_t centroid_bits = 0;
  size_t residual_bits = 0;
  std::vector<float> centroids{};
  std::vector<float> residuals{};  ///< may be empty
};

/// Every reader is called from several threads at once.
using RowReader = std::function<void(size_t row, std::span<std::byte> stored)>;

struct Matrix {
  Scheme scheme;
  size_t rows = 0;
  RowReader read_row{};
  /// One a row. Empty: ones, zeros and zeros.
  std::vector<float> scales{};
  std::vector<float> offsets{};
  std::vector<float> bias{};
  float output_scale = 1;
  /// Its outputs are added to those of the matrix before it, and do not lie beside them.
  bool continues = false;

  std::function<BlockRow(size_t row)> read_blocks{};
  std::function<void(size_t vector_row, std::span<uint32_t> fields)> read_fields{};
  Codebooks codebooks{};
  /// Is handed zeros, at least as many as the slid row has weights.
  RowReader read_slid_row{};
};

}  // namespace bitfold::device
