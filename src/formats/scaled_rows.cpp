#include "formats/scaled_rows.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include <fmt/core.h>

#include "base/buffer.h"
#include "weights/sliding.h"

namespace bitfold {
namespace {

constexpr std::string_view kConvertAgain = "convert the original model again with `bitfold compress`";

const CodebookPtr& ternary_codebook() {
  static const CodebookPtr codebook = std::make_shared<const Codebook>(Codebook{{-1, 0, 1}});
  return codebook;
}

}  // namespace

const Tensor& ScaledRows::weight_of(const Checkpoint& checkpoint, const std::string& module) {
  const Tensor& weight = checkpoint.at(module + ".weight");
  if (weight.dtype == DType::U8 && weight.shape.size() == 1) {
    weight.fail("is an opaque cuSPARSELt blob, which only the library and GPU that made it can read",
                "convert the original model again, without upstream's --compress or with `bitfold compress`");
  }
  if (weight.shape.size() != 2) weight.fail("is not a matrix", kConvertAgain);
  if (weight.elements() == 0) {
    weight.fail("is empty, as upstream leaves it after sliding at 2:2", kConvertAgain);
  }
  return weight;
}

ScaledRows::ScaledRows(std::string module, const Tensor& weight, DType dtype, size_t rows)
    : name_(std::move(module)), weight_(weight), dtype_(dtype), rows_(rows), columns_(weight.columns()) {}

ScaledRows::ScaledRows(const Checkpoint& checkpoint, const std::string& module)
    : name_(module),
      weight_(weight_of(checkpoint, module)),
      dtype_(weight_.dtype),
      rows_(weight_.rows()),
      columns_(weight_.columns()) {
  if (is_scaled(dtype_)) {
    checkpoint.check([&] { find_scales(checkpoint); });
  } else if (!is_dense_float(dtype_)) {
    weight_.fail(fmt::format("is {}, not I8, FP8 or a dense float", dtype_name(dtype_)), kConvertAgain);
  } else if (const Tensor* scales = checkpoint.find(module + kScaleSuffix)) {
    scales->fail(fmt::format("belongs to {} weights, which take no scale", dtype_name(dtype_)),
                 kConvertAgain);
  }
}

void ScaledRows::find_scales(const Checkpoint& checkpoint) {
  scales_ = &checkpoint.at(name_ + kScaleSuffix).expect_dense_float();
  if (scales_->elements() != 1 && scales_->shape != Shape{rows_}) scales_->expect_shape({rows_, 1});
  for (const char* suffix : {".input_scale", ".input_zero_point", ".weight_zero_point"}) {
    if (const Tensor* tensor = checkpoint.find(name_ + suffix)) claim(*tensor);
  }
}

CompressedModule ScaledRows::describe(std::string scheme) const {
  CompressedModule module{
      .name = name_, .scheme = std::move(scheme), .dense_shape = {rows_, columns_}, .tensors = {weight_}};
  if (scales_ != nullptr) module.tensors.push_back(*scales_);
  for (const Tensor* tensor : others_) module.tensors.push_back(*tensor);
  return module;
}

CodedMatrix ScaledRows::matrix(ThreadPool& pool) const {
  CodedMatrix matrix{.name = name_, .rows = rows_, .input = {columns_}};
  const std::optional<std::vector<float>> magnitudes = ternary_magnitudes(pool);
  if (magnitudes || is_scaled(dtype_)) matrix.scales = scales();
  if (magnitudes) {
    std::ranges::transform(matrix.scales, *magnitudes, matrix.scales.begin(), std::multiplies{});
    matrix.terms = {
        {columns_, TableTerm{ternary_codebook(), std::bind_front(&ScaledRows::read_signs, this)}}};
  } else if (dtype_ == DType::I8) {
    const auto read_codes = [this](size_t row, std::span<uint8_t> codes) {
      read_row(row, std::as_writable_bytes(codes));
      const Sparsity sparsity{sparse_group()};
      if (sparse_group() > 0 &&
          count_sparse_groups(sparsity, dtype_, std::as_bytes(codes)) != sparsity.groups(columns_)) {
        fail_row(row, "has more than two weights in a window");
      }
      flip_top_bits(codes);
    };
    matrix.terms = {{columns_, TableTerm{int8_codebook(), read_codes, sparse_group()}}};
  } else {
    matrix.terms = {{columns_, FloatTerm{dtype_, std::bind_front(&ScaledRows::read_row, this)}}};
  }
  return matrix;
}

ConstBytes ScaledRows::stored_row(size_t row) const {
  const ConstBytes stored(weight_.row_data(row), weight_.row_data(row + 1));
  if (dtype_ != DType::I8 && !std::isfinite(magnitude_range(dtype_, stored).largest))
    weight_.fail_not_finite(row);
  return stored;
}

void ScaledRows::read_row(size_t row, Bytes codes) const {
  std::ranges::copy(stored_row(row), codes.begin());
}

/// As indices into `ternary_codebook`.
void ScaledRows::read_signs(size_t row, std::span<uint8_t> codes) const {
  thread_local Buffer<std::byte> buffer;
  read_row(row, buffer.scratch(row_bytes()));
  with_code_bits(dtype_, [codes, weights = buffer.data()]<class Code>(Code) {
#pragma omp simd
    for (size_t i = 0; i < codes.size(); ++i) {
      const auto bits = Code::at(weights, i);
      codes[i] = bits == 0 ? 1 : bits >= Code::kSign ? 0 : 2;
    }
  });
}

float ScaledRows::scale(size_t row) const {
  if (scales_ == nullptr) return 1;
  const size_t index = scales_->elements() == 1 ? 0 : row;
  float value = 0;
  widen(scales_->dtype, scales_->data + index * dtype_size(scales_->dtype), {&value, 1});
  if (!std::isfinite(value)) scales_->fail_not_finite(index);
  return value;
}

std::vector<float> ScaledRows::scales() const {
  std::vector<float> values(rows_);
  for (size_t row = 0; row < rows_; ++row) values[row] = scale(row);
  return values;
}

std::optional<std::vector<float>> ScaledRows::ternary_magnitudes(ThreadPool& pool) const {
  constexpr size_t kRowsPerTask = 64;
  std::vector<float> magnitudes(rows_, 1);
  std::atomic<bool> ternary = true;
  pool.for_each_run(rows_, kRowsPerTask, [&](size_t first, size_t count) {
    for (size_t row = first; row < first + count && ternary; ++row) {
      const MagnitudeRange range = magnitude_range(dtype_, stored_row(row));
      magnitudes[row] = range.largest;
      if (!range.is_ternary()) ternary = false;
    }
  });
  return ternary ? std::optional(std::move(magnitudes)) : std::nullopt;
}

void ScaledRows::fail_row(size_t row, std::string_view problem) const {
  weight_.fail(fmt::format("has a row, {}, that {}", row, problem),
               "check that the weights and the manifest belong to one model, or download it again");
}

}  // namespace bitfold
