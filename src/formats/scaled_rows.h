#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "containers/checkpoint.h"
#include "formats/description.h"
#include "weights/coded_matrix.h"
#include "weights/codes.h"

namespace bitfold {

/// A module as rows of codes, with a scale for each row or for all. Here they are stored as they are, in
/// `M.weight` and `M.weight_scale`. Formats that pack or slide them derive from this.
///
/// Construction checks the headers, and reading checks the data. Reads are safe from several threads at once.
class ScaledRows {
 public:
  static constexpr const char* kScaleSuffix = ".weight_scale";

  ScaledRows(const Checkpoint& checkpoint, const std::string& module);
  virtual ~ScaledRows() = default;

  const std::string& name() const { return name_; }
  size_t rows() const { return rows_; }
  size_t columns() const { return columns_; }
  /// Of the codes that `read_row` gives.
  DType dtype() const { return dtype_; }
  size_t row_bytes() const { return columns_ * dtype_size(dtype_); }

  const Tensor& weight() const { return weight_; }
  /// Null if it stores none.
  const Tensor* stored_scales() const { return scales_; }
  /// Whether `scale` is the reciprocal of what is stored.
  virtual bool scale_divides() const { return false; }
  /// The L of the 2:L pattern that its storage promises, or 0.
  virtual size_t sparse_group() const { return 0; }

  CompressedModule describe(std::string scheme) const;
  /// It borrows these rows.
  CodedMatrix matrix(ThreadPool& pool) const;

  virtual void read_row(size_t row, Bytes codes) const;
  virtual float scale(size_t row) const;
  std::vector<float> scales() const;
  /// If all of a row's weights have one magnitude, in every row: those magnitudes, in codes.
  virtual std::optional<std::vector<float>> ternary_magnitudes(ThreadPool& pool) const;

  [[noreturn]] void fail_row(size_t row, std::string_view problem) const;

 protected:
  /// For codes that are derived from `weight`, and not stored. It finds no scales.
  ScaledRows(std::string module, const Tensor& weight, DType dtype, size_t rows);

  static const Tensor& weight_of(const Checkpoint& checkpoint, const std::string& module);
  void find_scales(const Checkpoint& checkpoint);
  /// Throws unless it is finite.
  ConstBytes stored_row(size_t row) const;

  void set_columns(size_t columns) { columns_ = columns; }
  void claim(const Tensor& tensor) { others_.push_back(&tensor); }

 private:
  void read_signs(size_t row, std::span<uint8_t> codes) const;

  std::string name_;
  const Tensor& weight_;
  DType dtype_;
  size_t rows_;
  size_t columns_;
  const Tensor* scales_ = nullptr;
  /// The module's other tensors.
  std::vector<const Tensor*> others_;
};

}  // namespace bitfold
