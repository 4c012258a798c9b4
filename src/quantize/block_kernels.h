// The search for a block's scales and codes. Each lane works on a row of its own, and nothing is fused, so
// every instruction set gives the same bytes.
#pragma once

#include <vector>

#include "base/matrix.h"
#include "quantize/block_coding.h"
#include "simd/dispatch.h"

namespace bitfold {

/// No vector has more lanes.
constexpr size_t kMostLanes = 16;
constexpr size_t kLatticeColumns = 8;

/// A coding, prepared for the search.
struct BlockSearch {
  struct Level {
    float value;
    int code;
  };
  /// The two halves of a point. Each is a number whose digits are its columns' codes, lowest first.
  struct Halves {
    uint8_t first;
    uint8_t second;
  };

  explicit BlockSearch(const BlockCoding& searched);

  BlockCoding coding;
  /// Those that can be stored, ascending. For a lattice, only its magnitudes.
  std::vector<Level> levels;
  std::vector<Halves> points;
  /// Without mins: the levels at which a group's largest weight is tried. One beyond the last level clips it.
  std::vector<float> peaks;
};

struct BlockKernels {
  /// Fills a BlockRow for each of `rows`. A squared error in each column has its `costs`. `scratch` is
  /// aligned, and has `kMostLanes` floats for each column of a block.
  void (*fit)(const BlockSearch& search, ConstFloats rows, const float* costs, float* scratch,
              BlockRow* fitted);

  /// As `Grid::Strip::round`, for a cell of one column, or of `kLatticeColumns`. Each row of the strip has
  /// its scale and its min. `codes` has the shape of `values`.
  void (*round)(const BlockSearch& search, Floats values, const float* costs, const float* scales,
                const float* mins, MatrixView<int8_t> codes);
};

BITFOLD_DECLARE_KERNEL_TABLE(BlockKernels, block_kernels)

}  // namespace bitfold
