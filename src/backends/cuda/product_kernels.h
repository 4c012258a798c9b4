// A product has three stages: tokens are prepared as operands, multiplied by the weights, and each sum is
// finished as an output. One kernel does all three for one token. All pointers here are into device memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "architectures/activation.h"
#include "backends/cuda/gpu.h"
#include "backends/cuda/rowwise/layout.h"
#include "backends/cuda/tiles.h"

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
struct alignas(8) TokenTerms {
  float scale;
  float offset;
};

enum class OperandType {
  Bytes,
  Words,  ///< 16-bit integers, as a plane of low bytes and one of high bytes, both signed
  Halves,
};

/// How the words of a token, or of each of its planes, are laid out. Outside `Natural`, each four halves
/// lie as tiles decode them: the even ones, and then the odd.
enum class Order {
  Natural,
  /// Within each chunk, the four lanes that share it take turns, 16 bytes each.
  Lanes,
  /// As a warpgroup reads them from shared memory: `kPanelTokens` together, in swizzled lines of 128 bytes.
  Panels,
};

constexpr int kPanelTokens = 128;
constexpr int kPanelLineBytes = 128;

/// Prepared tokens, padded with zeros.
struct Operands {
  OperandType type;
  Order order;
  int tokens;
  int columns;
  /// If not 0, columns are repeated to meet weights that were slid from groups of this many.
  int lifted_group;
  size_t stride;  ///< between tokens; a plane is half of it
  std::byte* data;
  TokenTerms* terms;
};

enum class Layout {
  Halves,  ///< row by row, as a library takes them
  Bytes,   ///< likewise
  Tiles,
  Vectors,
  Rowwise,
};

/// Of a row, in the first two layouts.
constexpr int kRowChunkBytes = 128;
/// What a warpgroup multiplies at once. Every layout is padded with zeros to a multiple of it.
constexpr int kWarpgroupRows = 64;

/// Vectors are cut or padded into slices of 4 or 8 halves, and codebooks are held slice by slice.
struct Vectors {
  int length;
  int slice_rows;
  int slices;
  int lane_words;
  int centroid_bits;
  int residual_count;  ///< 1 for a zero, if the format has none
  const std::byte* centroids;
  const std::byte* residuals;
};

struct Weights {
  Layout layout;
  int rows;
  int columns;  ///< padded to whole chunks
  const std::byte* codes;

  TileCoding coding;
  uint32_t table[4];
  /// How far a float8 moves left to become a half, and the bits that it then keeps, twice over.
  int float8_shift;
  uint32_t float8_mask;
  Vectors vectors;
  rowwise::Description rowwise;
};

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

/// Whether the token's values stay in their places, and can be read four at a time.
bool is_plain(const Source& source, const Preparation& preparation);
/// Floats of working memory that preparing any other token takes.
size_t work_floats(const Preparation& preparation);

/// `work` is for tokens too wide for shared memory: null, or `work_floats` for each.
void prepare(Gpu& gpu, const Source& source, const Preparation& preparation, const Operands& operands,
             float* work);

/// What a kernel that multiplies is given.
struct Multiplication {
  Source source;
  Preparation preparation;
  /// If they have no data, there is one plain token, and the kernel prepares it.
  Operands operands;
  Weights weights;
  Outputs outputs;
};

/// The shared memory that the next two keep for sums. At least one token must fit beside it.
constexpr size_t kMostSumBytes = 32 << 10;

/// These multiply a few tokens, and decode the weights in registers.
void stream_tiles(Gpu& gpu, const Multiplication& product);
void stream_vectors(Gpu& gpu, const Multiplication& product);
/// So does this for a batch, on a GPU that `has_warpgroups`. It takes tiles, and no offsets or rounding of
/// outputs.
void multiply_panels(Gpu& gpu, const Multiplication& product);

/// Writes tiles or vectors out for a `Gemm`: as halves, or those of a table as int8.
void decode(Gpu& gpu, const Weights& weights, bool as_bytes, std::byte* decoded);
/// Turns the sums of a `Gemm` into outputs.
void finish(Gpu& gpu, const Gemm& gemm, const Operands& operands, int rows, const Outputs& outputs);

/// Takes padded rows of dense floats. Each is scaled to use the range of halves, which its `RowTerms` undo.
void pack_halves(Gpu& gpu, DType dtype, MatrixView<const std::byte> floats, std::byte* halves,
                 RowTerms* terms);

namespace rowwise {

/// As `stream_tiles` and `decode`. A lone token need not be plain.
void stream(Gpu& gpu, const Multiplication& product);
void unpack(Gpu& gpu, const Weights& weights, bool as_bytes, std::byte* decoded);
/// Takes `rows` padded rows of a byte for each code.
void pack(Gpu& gpu, const Weights& weights, const std::byte* codes, size_t rows, std::byte* packed);

}  // namespace rowwise
}  // namespace bitfold::cuda
