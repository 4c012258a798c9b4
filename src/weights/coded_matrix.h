// The one description of a weight. A format gives it, and every back end and `export` work from it alone.
//
//   y = round(scales * (terms . input(x)) + row_offsets * (feature_offsets . x) + bias)
//
// It is exact, and holds no codes: it reads them a row at a time from wherever they are stored. Its readers
// throw at a value that is out of range, and are called from several threads at once.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "containers/tensor.h"
#include "weights/blocks.h"
#include "weights/input_stage.h"

namespace bitfold {

/// Gives a byte for each code of one row.
using CodeReader = std::function<void(size_t row, std::span<uint8_t> codes)>;

/// Dense floats, or a float8.
struct FloatTerm {
  DType dtype;
  std::function<void(size_t row, std::span<std::byte> elements)> read_row;
  /// If it has just these rows, they can be used where they lie.
  std::optional<Tensor> stored{};
};

/// Each code is an index into a codebook.
struct TableTerm {
  CodebookPtr codebook;
  CodeReader read_codes;
  /// If not 0, the codebook is `int8_codebook`, and each aligned group of this many weights has two zeros.
  size_t sparse_group = 0;
};

/// A code of 1 to 8 bits stands for `scale * code - shift`, with those of its group of columns.
struct AffineTerm {
  size_t bits;
  size_t group_columns;  ///< the last group may be shorter
  /// A dense float type that holds every scale and shift exactly.
  DType factor_type;
  CodeReader read_codes;
  std::function<void(size_t row, std::span<float> scales, std::span<float> shifts)> read_factors;
};

/// The columns are whole blocks.
struct BlockTerm {
  BlockLayout layout;
  std::function<void(size_t row, BlockRow& target)> read_row;
  /// Where codes of four bits are stored in fewer, these tell a back end how it can do the same. Blocks are
  /// then 256 columns with an F16 scale and no min, and any multipliers are odd and below 32.
  Lattice lattice{};
  bool is_ternary = false;

  bool is_compact() const { return is_ternary || !lattice.points.empty(); }
};

/// `vector_len` rows of a column are a centroid, plus a residual centroid if there are any. A field holds the
/// index of the first, and above it that of the second.
struct VectorTerm {
  size_t vector_len;
  size_t centroid_bits;
  size_t residual_bits;
  /// A dense float type that holds both codebooks exactly.
  DType codebook_type;
  std::vector<float> centroids;
  std::vector<float> residuals;
  std::function<void(size_t vector_row, std::span<uint32_t> fields)> read_fields;

  size_t field_bits() const { return centroid_bits + residual_bits; }
};

/// A run of columns that are coded alike. A product is the sum of its terms'.
struct Term {
  size_t columns;
  std::variant<FloatTerm, TableTerm, AffineTerm, BlockTerm, VectorTerm> codes;
};

struct CodedMatrix {
  std::string name;  ///< of its module, for messages
  size_t rows = 0;
  InputStage input;
  /// In the order of their columns, which they cover.
  std::vector<Term> terms;
  /// One a row, or none.
  std::vector<float> scales{};
  std::vector<float> bias{};
  /// Both or neither, and only for an input that is not rounded.
  std::vector<float> row_offsets{};
  std::vector<float> feature_offsets{};
  std::optional<RoundByScale> output_rounding{};
  /// Tokens, weights, the bias and the outputs are all rounded to bfloat16.
  bool runs_in_bfloat16 = false;
  /// Lets go of the memory that reading has touched. It may be null, and rows can still be read after it.
  std::function<void()> release{};
  /// Keeps alive what the readers borrow.
  std::shared_ptr<const void> owner{};

  size_t columns() const { return input.features; }
  /// Null unless there is just one term, and of this kind.
  template <class Kind>
  const Kind* only_term() const {
    return terms.size() == 1 ? std::get_if<Kind>(&terms.front().codes) : nullptr;
  }
};

/// -128 to 127, so that a weight's code is its byte with the top bit flipped.
const CodebookPtr& int8_codebook();
/// Turns int8 weights into such codes, and such codes back.
void flip_top_bits(std::span<uint8_t> bytes);

/// A weight that no format has touched. A `transposed` one is stored as [inputs, outputs].
CodedMatrix dense_matrix(const Tensor& weight, bool transposed = false);

}  // namespace bitfold
