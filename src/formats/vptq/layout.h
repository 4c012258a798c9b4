// How one module is stored. A vector is a few consecutive rows of one column, and is stored as the index of a
// centroid, plus optionally that of a residual centroid to add to it.
#pragma once

#include <bit>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "containers/tensor.h"

namespace bitfold::vptq {

constexpr size_t kMaxCentroids = 65536;
constexpr size_t kMaxPermutedColumns = 65536;

constexpr const char* kCentroidsSuffix = ".centroids.weight";
constexpr const char* kResidualsSuffix = ".res_centroids.weight";
constexpr const char* kIndicesSuffix = ".indices";
constexpr const char* kResidualIndicesSuffix = ".res_indices";
constexpr const char* kOutlierCentroidsSuffix = ".outlier_centroids.weight";
constexpr const char* kOutlierIndicesSuffix = ".outlier_indices";
constexpr const char* kPermutationSuffix = ".perm";
constexpr const char* kScalesSuffix = ".weight_scale";
constexpr const char* kOffsetsSuffix = ".weight_bias";

/// The sizes of a codebook and of its residual codebook, which are powers of two.
struct Codec {
  size_t vector_len = 0;
  size_t centroids = 0;
  size_t residuals = 0;  ///< 0 for none

  size_t main_bits() const { return std::countr_zero(centroids); }
  size_t residual_bits() const { return residuals > 0 ? std::countr_zero(residuals) : 0; }
  /// A field is a vector's main index, with its residual index in the bits above.
  size_t field_bits() const { return main_bits() + residual_bits(); }
  size_t codebook_values() const { return vector_len * (centroids + residuals); }
  /// As upstream names its checkpoints: "v8-k65536-4096".
  std::string name() const;

  bool operator==(const Codec&) const = default;
};

/// A run of stored columns with codebooks of its own: the outliers, or one group.
struct Band {
  Codec codec;
  size_t first_column = 0;
  size_t columns = 0;
  size_t vector_rows = 0;
  bool is_outliers = false;
  size_t group = 0;

  /// A packed vector row is a bit stream of its own, which starts on a word.
  size_t packed_row_words() const { return ceil_div(columns * codec.field_bits(), 32); }
};

/// What has a scale and an offset of its own.
enum class Norm { None, Columns, Rows };

struct Layout {
  size_t rows = 0;
  size_t columns = 0;
  Codec codec;
  size_t groups = 1;
  Codec outlier_codec;
  size_t outlier_columns = 0;
  Norm norm = Norm::Columns;
  bool permuted = false;
  bool packed = true;
  bool has_bias = false;

  size_t group_columns() const { return (columns - outlier_columns) / groups; }
  Band group_band(size_t group) const;
  Band outlier_band() const;
  /// In stored order: the outliers, if any, and then each group.
  std::vector<Band> bands() const;

  /// `dtype` is the model's. Indices are given their integer labels.
  std::vector<TensorSpec> tensors(const std::string& module, DType dtype) const;
  std::string scheme() const;
};

}  // namespace bitfold::vptq
