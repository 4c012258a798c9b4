// A product has three stages: tokens are prepared as operands, multiplied by the weights, and each sum is
// finished as an output. One kernel does all three for one token. All pointers here are into device memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "architectures/activation.h"
#include "backends/cuda/gpu.h"

namespace bitfold::cuda {

/// The values of a type of codes: multiples of 2^(max(exponent, min_exponent) - mantissa_bits).
struct Grid {
  int mantissa_bits;
  int min_exponent;
  float lowest;
  float highest;
};

/// Tokens, and what the decoder does to them before a product.
struct Source {
  const float* values;
  size_t stride;
  Activation activation = Activation::Identity;
  /// A token is then a row's first half, activated, times its second half.
  bool is_gated = false;
  /// Of an RMS norm, or null.
  const float* norm_weights = nullptr;
  float epsilon = 0;
};

/// Where a feature goes. A negative column is nowhere.
struct alignas(8) Route {
  int column;
  float factor;
};

/// `device::Input`, on the device.
struct Preparation {
  int features;
  int columns;
  const float* offsets;  ///< may be null
  const Route* routes;   ///< may be null, and is padded to a multiple of 4
  int hadamard_block;
  device::Rounding rounding;
  /// The rounded values are whole numbers that fit int8.
  bool gives_bytes;
  Grid grid;
  float scale;
  float epsilon;
  /// The levels, and then their boundaries.
  const float* codebook;
  int levels;
  float largest_level;
};

/// What a token's operand leaves out.
struct TokenTerms {
  float scale;
  float offset;
};

enum class OperandType {
  Bytes,
  Words,  ///< 16-bit integers, as a plane of low bytes and one of high bytes, both signed
  Halves,
};

/// Prepared tokens, padded with zeros.
struct Operands {
  OperandType type;
  int tokens;
  int columns;
  /// If not 0, columns are repeated to meet weights that were slid from groups of this many.
  int lifted_group;
  size_t stride;  ///< between tokens; a plane is half of it
  std::byte* data;
  TokenTerms* terms;
};

/// All but Blocks and Vectors are row-major, in chunks of `kChunkBytes`. codings.cuh has the order within a
/// chunk.
enum class Layout {
  Bytes,
  Float8,
  Halves,
  Table4,
  Table2,
  Affine4,
  Affine2,
  NarrowAffine4,
  NarrowAffine2,
  Blocks,
  Vectors
};

constexpr int kChunkBytes = 64;
constexpr int kTileRows = 16;
constexpr int kWideGroup = 128;
constexpr int kNarrowGroup = 32;
/// Vectors are cut or padded into slices of this many halves.
constexpr int kSliceRows = 8;

/// Codebooks are held slice by slice.
struct Vectors {
  int length;
  int slices;
  int centroid_bits;
  int field_bits;
  int residual_count;
  const std::byte* centroids;
  const std::byte* residuals;
};

struct Weights {
  Layout layout;
  int rows;     ///< the memory is padded with zeros to `Gemm::kRowMultiple`
  int columns;  ///< padded
  size_t row_bytes;
  const std::byte* codes;

  uint32_t table[4];
  /// How far a float8 moves left to become a half, and the bits that it then keeps, twice over.
  int float8_shift;
  uint32_t float8_mask;
  /// A scale and a shift, as halves, in the order of `first_group`.
  const uint32_t* groups;
  device::Blocks blocks;
  Vectors vectors;
};

/// Where a row's first scale and shift are. Those of its next group lie `kTileRows` further on, and those of
/// the row that shares its lanes lie beside them.
constexpr size_t first_group(size_t row, size_t row_groups) {
  return row / kTileRows * row_groups * kTileRows + row % 8 * 2 + row % kTileRows / 8;
}

struct alignas(16) RowTerms {
  float scale;
  float offset;
  float bias;
  float output_scale;
};

struct Outputs {
  const RowTerms* terms;
  bool rounds;
  Grid grid;
  float* values;
  size_t stride;
  /// To what `values` hold.
  bool adds;
};

/// Floats of working memory that preparing a token takes.
size_t work_floats(const Preparation& preparation);

/// `work` is for tokens too wide for shared memory: null, or `work_floats` for each.
void prepare(Gpu& gpu, const Source& source, const Preparation& preparation, const Operands& operands,
             float* work);

/// Multiplies a few tokens, decoding the weights in registers. If `operands.data` is null, there is one
/// token, and it is prepared in the same kernel.
void stream(Gpu& gpu, const Source& source, const Preparation& preparation, const Operands& operands,
            const Weights& weights, const Outputs& outputs);

/// Writes the weights out for a `Gemm`: as halves, or those of a table as int8.
void decode(Gpu& gpu, const Weights& weights, bool as_bytes, std::byte* decoded);
/// Turns the sums of a `Gemm` into outputs.
void finish(Gpu& gpu, const Gemm& gemm, const Operands& operands, int rows, const Outputs& outputs);

/// These two take `rows` padded rows: of a byte for each code, and of dense floats. Each row of halves is
/// scaled to use their range, which its `RowTerms` then undo.
void pack_codes(Gpu& gpu, const Weights& weights, const std::byte* codes, size_t rows, std::byte* packed);
void pack_halves(Gpu& gpu, DType dtype, MatrixView<const std::byte> floats, std::byte* halves,
                 RowTerms* terms);

}  // namespace bitfold::cuda
