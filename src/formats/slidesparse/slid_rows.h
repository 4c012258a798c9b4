#pragma once

#include "formats/scaled_rows.h"
#include "weights/sparsity.h"

namespace bitfold::slidesparse {

constexpr const char* kLanesSuffix = ".weight_meta";

/// A converted module. Reading undoes its slide and its compressed form, if it has them.
class SlidRows final : public ScaledRows {
 public:
  struct Slide {
    Sparsity pattern;
    size_t columns;  ///< before it
  };

  SlidRows(const Checkpoint& checkpoint, const std::string& module, const std::optional<Slide>& slide);

  const std::optional<Sparsity>& slide() const { return slide_; }
  bool is_compressed() const { return lanes_ != nullptr; }
  size_t sparse_group() const override { return slide_ ? slide_->group_size : 0; }

  void read_row(size_t row, Bytes codes) const override;
  /// Throws if the row has more than two weights in a window. Only if it is slid.
  void check_windows(size_t row) const;

 private:
  size_t stored_columns() const { return weight().columns() * (is_compressed() ? 2 : 1); }
  ConstBytes expanded_row(size_t row) const;

  const Tensor* lanes_;
  std::optional<Sparsity> slide_;
};

}  // namespace bitfold::slidesparse
