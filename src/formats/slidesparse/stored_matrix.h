#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "containers/checkpoint.h"
#include "formats/description.h"
#include "formats/slidesparse/codes.h"
#include "formats/slidesparse/pattern.h"

namespace bitfold::slidesparse {

constexpr const char* kScaleSuffix = ".weight_scale";
constexpr const char* kLanesSuffix = ".weight_meta";

/// One module's weights, as dense rows of codes with a scale for each, however a checkpoint stores them.
///
/// Construction checks the headers, and reading checks the data. Reads are safe from several threads at once.
class StoredMatrix {
 public:
  /// Codes as they are, with the compressed form undone if its lanes are there.
  static StoredMatrix unslid(const Checkpoint& checkpoint, const std::string& module);
  /// The same, slid from rows of `columns`.
  static StoredMatrix slid(const Checkpoint& checkpoint, const std::string& module, Pattern pattern,
                           size_t columns);
  /// BitNet's four ternary weights to a byte. Its `bitlinear` class divides by the scale that it stores.
  static StoredMatrix packed(const Checkpoint& checkpoint, const std::string& module, bool scale_divides);
  /// BitNet's float master weights, which stand for their ternary rounding.
  static StoredMatrix master(const Checkpoint& checkpoint, const std::string& module);

  const std::string& name() const { return name_; }
  size_t rows() const { return rows_; }
  size_t columns() const { return columns_; }
  /// Of the codes that `read_row` gives.
  DType dtype() const { return is_bitnet() ? DType::I8 : weight_->dtype; }
  size_t row_bytes() const { return columns_ * dtype_size(dtype()); }

  const Tensor& weight() const { return *weight_; }
  /// Null for floats, and for master weights.
  const Tensor* stored_scales() const { return scales_; }
  bool scale_divides() const { return scale_divides_; }
  const std::optional<Pattern>& slide() const { return slide_; }
  bool is_compressed() const { return lanes_ != nullptr; }
  bool is_packed() const { return layout_ == Layout::Packed; }
  bool is_master() const { return layout_ == Layout::Master; }
  bool is_bitnet() const { return layout_ != Layout::Codes; }

  CompressedModule describe(std::string scheme) const;

  void read_row(size_t row, Bytes codes) const;
  /// The row as it is multiplied by a lifted token. Only if `slide()` is set.
  void read_slid_row(size_t row, Bytes codes) const;
  float scale(size_t row) const;
  std::vector<float> scales() const;

  /// If all of a row's weights have one magnitude, in every row: those magnitudes, in codes.
  std::optional<std::vector<float>> ternary_magnitudes(ThreadPool& pool) const;

  /// Call once the weights have been copied.
  void release() const;

  [[noreturn]] void fail_row(size_t row, std::string_view problem) const;

 private:
  enum class Layout { Codes, Packed, Master };
  struct LazyFactor;

  StoredMatrix(const Checkpoint& checkpoint, const std::string& module, Layout layout);
  void find_lanes(const Checkpoint& checkpoint);
  void find_scales(const Checkpoint& checkpoint);

  size_t stored_columns() const { return weight_->columns() * (is_compressed() ? 2 : 1); }
  ConstBytes expanded_row(size_t row) const;
  void unpack_row(size_t row, Bytes codes) const;
  void ternarize_row(size_t row, Bytes codes) const;
  float master_factor() const;

  std::string name_;
  Layout layout_;
  const Tensor* weight_;
  const Tensor* lanes_ = nullptr;
  const Tensor* scales_ = nullptr;
  /// They belong to the module, and play no part in its weights.
  std::vector<const Tensor*> unused_;
  bool scale_divides_ = false;
  std::optional<Pattern> slide_;
  size_t rows_ = 0;
  size_t columns_ = 0;
  std::shared_ptr<LazyFactor> factor_;
};

}  // namespace bitfold::slidesparse
