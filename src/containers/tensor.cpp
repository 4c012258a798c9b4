#include "containers/tensor.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

constexpr std::string_view kMismatchFix =
    "check that the weights, the config and any manifest belong to one model";

}  // namespace

std::string format_shape(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const size_t size : shape) sizes.push_back(std::to_string(size));
  return "[" + join(sizes) + "]";
}

size_t TensorSpec::elements() const {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies{});
}

void Tensor::read(size_t first, std::span<float> values) const {
  if (!derivation) return widen(expect_dense_float().dtype, data + offset_of(first), values);
  const size_t width = shape.back();
  std::vector<float> row;
  for (size_t count = 0; !values.empty(); first += count, values = values.subspan(count)) {
    count = std::min(values.size(), width - first % width);
    if (count == width) {
      derivation->read_row(first / width, values.first(count));
      continue;
    }
    row.resize(width);
    derivation->read_row(first / width, row);
    std::copy_n(&row[first % width], count, values.begin());
  }
}

std::vector<float> Tensor::floats() const {
  std::vector<float> values(elements());
  read_rows(0, values);
  release();
  return values;
}

const Tensor& Tensor::expect_shape(const Shape& expected) const {
  if (shape != expected) {
    fail(fmt::format("has shape {}, not {}", format_shape(shape), format_shape(expected)), kMismatchFix);
  }
  return *this;
}

const Tensor& Tensor::expect_dtype(DType expected) const {
  if (dtype != expected) {
    fail(fmt::format("is {}, not {}", dtype_name(dtype), dtype_name(expected)), kMismatchFix);
  }
  return *this;
}

const Tensor& Tensor::expect_dense_float() const {
  if (!is_dense_float(dtype)) {
    fail(fmt::format("is {}, not BF16, F16 or F32", dtype_name(dtype)),
         "use the dense model, or restore the manifest that was saved with this one");
  }
  return *this;
}

void Tensor::fail(std::string_view cause, std::string_view fix) const {
  throw Error(file->path().string(), fmt::format("tensor {} {}", name, cause), fix);
}

void Tensor::fail_not_finite(size_t row) const {
  fail(fmt::format("has a NaN or an infinity in row {}", row), "download or save the model again");
}

}  // namespace bitfold
