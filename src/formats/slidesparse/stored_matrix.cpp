#include "formats/slidesparse/stored_matrix.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>

#include <fmt/core.h>

#include "base/buffer.h"
#include "formats/slidesparse/slide.h"
#include "formats/slidesparse/ternary.h"

namespace bitfold::slidesparse {
namespace {

constexpr size_t kPackedRows = 4;
constexpr std::string_view kConvertAgain = "convert the original model again with `bitfold compress`";

ConstBytes row_of(const Tensor& tensor, size_t row) {
  return {tensor.row_data(row), tensor.row_data(row + 1)};
}

const Tensor& weight_of(const Checkpoint& checkpoint, const std::string& module) {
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

}  // namespace

/// Finding it takes a pass over the data, which opening must not make.
struct StoredMatrix::LazyFactor {
  std::mutex mutex;
  std::optional<float> value;
};

StoredMatrix::StoredMatrix(const Checkpoint& checkpoint, const std::string& module, Layout layout)
    : name_(module),
      layout_(layout),
      weight_(&weight_of(checkpoint, module)),
      rows_(weight_->rows() * (is_packed() ? kPackedRows : 1)),
      columns_(weight_->columns()) {}

StoredMatrix StoredMatrix::unslid(const Checkpoint& checkpoint, const std::string& module) {
  StoredMatrix matrix(checkpoint, module, Layout::Codes);
  const DType dtype = matrix.dtype();
  if (!is_scaled(dtype) && !is_dense_float(dtype)) {
    matrix.weight_->fail(fmt::format("is {}, not I8, FP8 or a dense float", dtype_name(dtype)),
                         kConvertAgain);
  }
  if (is_scaled(dtype)) {
    checkpoint.check([&] { matrix.find_scales(checkpoint); });
  } else if (const Tensor* scales = checkpoint.find(module + kScaleSuffix)) {
    scales->fail(fmt::format("belongs to {} weights, which take no scale", dtype_name(dtype)), kConvertAgain);
  }
  matrix.find_lanes(checkpoint);
  matrix.columns_ = matrix.stored_columns();
  return matrix;
}

StoredMatrix StoredMatrix::slid(const Checkpoint& checkpoint, const std::string& module, Pattern pattern,
                                size_t columns) {
  StoredMatrix matrix = unslid(checkpoint, module);
  const size_t stored = matrix.stored_columns();
  if (columns > stored || pattern.slid_columns(columns) != stored) {
    matrix.weight_->fail(
        fmt::format("has {} columns, which is not a {} slide of {}", stored, pattern.name(), columns),
        "check that the weights, the config and slidesparse_config.json belong to one model");
  }
  matrix.slide_ = pattern;
  matrix.columns_ = columns;
  return matrix;
}

StoredMatrix StoredMatrix::packed(const Checkpoint& checkpoint, const std::string& module,
                                  bool scale_divides) {
  StoredMatrix matrix(checkpoint, module, Layout::Packed);
  checkpoint.check([&] { matrix.weight_->expect_dtype(DType::U8); });
  matrix.find_scales(checkpoint);
  matrix.scale_divides_ = scale_divides;
  return matrix;
}

StoredMatrix StoredMatrix::master(const Checkpoint& checkpoint, const std::string& module) {
  StoredMatrix matrix(checkpoint, module, Layout::Master);
  matrix.weight_->expect_dense_float();
  matrix.factor_ = std::make_shared<LazyFactor>();
  return matrix;
}

void StoredMatrix::find_lanes(const Checkpoint& checkpoint) {
  lanes_ = checkpoint.find(name_ + kLanesSuffix);
  if (lanes_ == nullptr) {
    lanes_ = checkpoint.find(name_ + ".weight_compress_meta");  // the standalone script's
    if (lanes_ == nullptr) return;
  }
  lanes_->expect_dtype(DType::U8).expect_shape({rows_, weight_->columns() / kZeros});
  weight_->expect_shape({rows_, lanes_->columns() * kZeros});
}

void StoredMatrix::find_scales(const Checkpoint& checkpoint) {
  scales_ = &checkpoint.at(name_ + kScaleSuffix).expect_dense_float();
  if (scales_->elements() != 1 && scales_->shape != Shape{rows_}) scales_->expect_shape({rows_, 1});
  for (const char* suffix : {".input_scale", ".input_zero_point", ".weight_zero_point"}) {
    if (const Tensor* tensor = checkpoint.find(name_ + suffix)) unused_.push_back(tensor);
  }
}

CompressedModule StoredMatrix::describe(std::string scheme) const {
  CompressedModule module{.name = name_, .scheme = std::move(scheme), .dense_shape = {rows_, columns_}};
  for (const Tensor* tensor : {weight_, lanes_, scales_}) {
    if (tensor != nullptr) module.tensors.push_back(*tensor);
  }
  for (const Tensor* tensor : unused_) module.tensors.push_back(*tensor);
  return module;
}

void StoredMatrix::read_row(size_t row, Bytes codes) const {
  if (is_packed()) return unpack_row(row, codes);
  if (is_master()) return ternarize_row(row, codes);
  const ConstBytes stored = expanded_row(row);
  if (!slide_) {
    std::ranges::copy(stored, codes.begin());
  } else if (!unslide_row(*slide_, dtype(), stored, codes)) {
    fail_row(row, fmt::format("is not a {} slide of {} columns", slide_->name(), columns_));
  }
}

void StoredMatrix::read_slid_row(size_t row, Bytes codes) const {
  std::ranges::copy(expanded_row(row), codes.begin());
  if (count_sparse_groups({kWindowSize}, dtype(), codes) != stored_columns() / kWindowSize) {
    fail_row(row, "has more than two weights in a window");
  }
}

/// The result lives until this thread's next call.
ConstBytes StoredMatrix::expanded_row(size_t row) const {
  const ConstBytes stored = row_of(*weight_, row);
  if (dtype() != DType::I8 && !std::isfinite(magnitude_range(dtype(), stored).largest)) {
    weight_->fail_not_finite(row);
  }
  if (!is_compressed()) return stored;
  thread_local Buffer<std::byte> buffer;
  const Bytes expanded = buffer.scratch(2 * stored.size());
  if (!expand_row(dtype(), stored, row_of(*lanes_, row), expanded)) {
    fail_row(row, "has two weights in one lane");
  }
  return expanded;
}

/// Each pair of bits holds a weight plus one, from its own quarter of the rows.
void StoredMatrix::unpack_row(size_t row, Bytes codes) const {
  const std::byte* packed = weight_->row_data(row % weight_->rows());
  const size_t shift = 2 * (row / weight_->rows());
#pragma omp simd
  for (size_t i = 0; i < codes.size(); ++i) {
    codes[i] = static_cast<std::byte>(((static_cast<uint8_t>(packed[i]) >> shift) & 3) - 1);
  }
  if (magnitude_range(DType::I8, codes).largest > 1) fail_row(row, "is not packed ternary weights");
}

void StoredMatrix::ternarize_row(size_t row, Bytes codes) const {
  thread_local Buffer<float> buffer;
  const std::span<float> weights = buffer.scratch(columns_);
  weight_->read_rows(row, weights);
  ternarize(weights, master_factor());
  narrow_to_codes(DType::I8, weights, codes.data());
}

float StoredMatrix::master_factor() const {
  const std::scoped_lock lock(factor_->mutex);
  if (!factor_->value) {
    ThreadPool this_thread(1);
    factor_->value = ternary_factor(*weight_, this_thread);
  }
  return *factor_->value;
}

float StoredMatrix::scale(size_t row) const {
  if (is_master()) return 1 / master_factor();
  if (scales_ == nullptr) return 1;
  const size_t index = scales_->elements() == 1 ? 0 : row;
  float value = 0;
  widen(scales_->dtype, scales_->data + index * dtype_size(scales_->dtype), {&value, 1});
  if (!std::isfinite(value)) scales_->fail_not_finite(index);
  if (!scale_divides_) return value;
  if (!std::isnormal(value)) scales_->fail("is zero, and the weights are divided by it", "download it again");
  return 1 / value;
}

std::vector<float> StoredMatrix::scales() const {
  std::vector<float> values(rows_);
  for (size_t row = 0; row < rows_; ++row) values[row] = scale(row);
  return values;
}

std::optional<std::vector<float>> StoredMatrix::ternary_magnitudes(ThreadPool& pool) const {
  constexpr size_t kRowsPerTask = 64;
  std::vector<float> magnitudes(rows_, 1);
  if (is_bitnet()) return magnitudes;
  std::atomic<bool> ternary = true;
  pool.for_each_run(rows_, kRowsPerTask, [&](size_t first, size_t count) {
    for (size_t row = first; row < first + count && ternary; ++row) {
      const MagnitudeRange range = magnitude_range(dtype(), row_of(*weight_, row));
      magnitudes[row] = range.largest;
      if (!range.is_ternary()) ternary = false;
    }
  });
  return ternary ? std::optional(std::move(magnitudes)) : std::nullopt;
}

void StoredMatrix::release() const {
  weight_->release();
  if (is_compressed()) lanes_->release();
}

void StoredMatrix::fail_row(size_t row, std::string_view problem) const {
  weight_->fail(fmt::format("has a row, {}, that {}", row, problem),
                "check that the weights and the manifest belong to one model, or download it again");
}

}  // namespace bitfold::slidesparse
