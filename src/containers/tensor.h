#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/os/file.h"

namespace bitfold {

using Shape = std::vector<size_t>;

/// "[128, 384]".
std::string format_shape(const Shape& shape);

/// What a safetensors header says of a tensor.
struct TensorSpec {
  std::string name;
  DType dtype = DType::F32;
  Shape shape;

  size_t elements() const;
  /// The bytes before an element.
  size_t offset_of(size_t element) const { return element * dtype_bits(dtype) / 8; }
  size_t byte_size() const { return offset_of(elements()); }
  /// As a matrix: the first axis, by all the others. A scalar is 1 by 1.
  size_t rows() const { return shape.empty() ? 1 : shape[0]; }
  size_t columns() const { return rows() == 0 ? 0 : elements() / rows(); }
};

/// How to get the values of a tensor that no file holds as they are.
struct Derivation {
  /// Blocks of MXFP4, for users that can keep them: 16 bytes of codes and one exponent each.
  struct Float4Rows {
    const std::byte* codes;
    const std::byte* exponents;
    size_t stride;  ///< in blocks
  };

  /// Gives one run of the last axis, in values that the tensor's type holds. Threads call it at once.
  std::function<void(size_t row, std::span<float> values)> read_row;
  std::function<void()> release;
  std::optional<Float4Rows> float4{};
};

/// A tensor in a mapped file, which it keeps open. `data` need not be aligned.
struct Tensor : TensorSpec {
  std::shared_ptr<const MappedFile> file;
  const std::byte* data = nullptr;
  /// Holds the data of a small tensor that its container had to rearrange.
  std::shared_ptr<const void> copy{};
  /// If set, the tensor is of a dense float type and has no `data`: it can only be read as floats.
  std::shared_ptr<const Derivation> derivation{};

  std::span<const std::byte> bytes() const { return {data, byte_size()}; }
  /// Those of `count` elements, from `first` on.
  std::span<const std::byte> bytes(size_t first, size_t count) const {
    return {data + offset_of(first), offset_of(count)};
  }
  const std::byte* row_data(size_t row) const { return data + offset_of(row * columns()); }

  /// Widens `values.size()` elements, from `first` on. For dense floats only.
  void read(size_t first, std::span<float> values) const;
  void read_rows(size_t first_row, std::span<float> values) const { read(first_row * columns(), values); }
  std::vector<float> floats() const;

  /// Call once the data has been copied, so that the file and the copy are not both resident.
  void release() const { derivation ? derivation->release() : release(bytes()); }
  void release(std::span<const std::byte> part) const {
    if (!copy) file->release(part);
  }

  /// These return the tensor, so that checks chain.
  const Tensor& expect_shape(const Shape& expected) const;
  const Tensor& expect_dtype(DType expected) const;
  const Tensor& expect_dense_float() const;

  /// Throws "<file>: tensor <name> <cause>; <fix>", so `cause` starts with a verb.
  [[noreturn]] void fail(std::string_view cause, std::string_view fix) const;
  [[noreturn]] void fail_not_finite(size_t row) const;
};

/// It stands for `origin` in messages.
inline Tensor derived_tensor(TensorSpec spec, const Tensor& origin, Derivation derivation) {
  return {std::move(spec), origin.file, nullptr, nullptr,
          std::make_shared<const Derivation>(std::move(derivation))};
}

}  // namespace bitfold
