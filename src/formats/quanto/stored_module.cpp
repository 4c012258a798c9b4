#include "formats/quanto/stored_module.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <fmt/core.h>

#include "base/float8.h"
#include "formats/quanto/shapes.h"

namespace bitfold::quanto {
namespace {

void require_matrix(const Tensor& tensor) {
  if (tensor.shape.size() < 2 || tensor.elements() == 0) {
    tensor.fail("is not a matrix", "save the model again");
  }
}

const Tensor& shifts_of(const Checkpoint& checkpoint, const std::string& module) {
  const Tensor* zero_points = checkpoint.find(module + kZeroPointsSuffix);
  const Tensor& shifts = zero_points != nullptr ? *zero_points : checkpoint.at(module + kShiftsSuffix);
  return shifts.dtype == DType::I8 || shifts.dtype == DType::U8 ? shifts : shifts.expect_dense_float();
}

/// The other tensors are looked for first, so that `verify` lists them too if the codes are at fault.
const Tensor& codes_of(const Checkpoint& checkpoint, const MapEntry& entry) {
  const QType& type = *entry.setting.weights;
  checkpoint.check([&] { checkpoint.at(entry.module + kScalesSuffix).expect_dense_float(); });
  if (type.is_affine()) checkpoint.check([&] { shifts_of(checkpoint, entry.module); });
  const Tensor& codes = checkpoint.at(entry.module + (type.is_affine() ? kPackedCodesSuffix : kCodesSuffix));
  require_matrix(codes.expect_dtype(type.dtype));
  return codes;
}

const Tensor& expect_scalar(const Tensor& tensor) {
  return tensor.elements() == 1 ? tensor.expect_dense_float() : tensor.expect_shape({});
}

/// Of dense floats, or of 8-bit integers.
void read_finite(const Tensor& stored, size_t first, std::span<float> values) {
  const std::byte* data = stored.data + first * dtype_size(stored.dtype);
  if (stored.dtype == DType::I8) {
    std::copy_n(reinterpret_cast<const int8_t*>(data), values.size(), values.begin());
  } else if (stored.dtype == DType::U8) {
    std::copy_n(reinterpret_cast<const uint8_t*>(data), values.size(), values.begin());
  } else {
    widen(stored.dtype, data, values);
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values[i])) stored.fail_not_finite((first + i) / stored.columns());
  }
}

float read_activation_scale(const Tensor& tensor) {
  float scale = 0;
  read_finite(tensor, 0, {&scale, 1});
  return scale;
}

}  // namespace

StoredModule::StoredModule(const Checkpoint& checkpoint, const MapEntry& entry, const Contents& contents)
    : checkpoint_(checkpoint),
      name_(entry.module),
      setting_(entry.setting),
      codes_(codes_of(checkpoint, entry)),
      scales_(checkpoint.at(name_ + kScalesSuffix).expect_dense_float()),
      layout_(*setting_.weights, find_shape(contents)),
      group_columns_(layout_.scales_last_axis() ? 1 : layout_.group_columns) {
  checkpoint.check([&] { codes_.expect_shape(layout_.codes_shape()); });
  checkpoint.check([&] { scales_.expect_shape(layout_.scales_shape()); });
  if (layout_.type.is_affine()) checkpoint.check([&] { open_shifts(); });
  if (setting_.activations == nullptr) return;
  for (const char* suffix : {kInputScaleSuffix, kOutputScaleSuffix}) {
    checkpoint.check([&] { expect_scalar(checkpoint.at(name_ + suffix)); });
  }
}

Shape StoredModule::find_shape(const Contents& contents) {
  if (!setting_.weights->is_affine()) return codes_.shape;
  if (contents.shapes.contains(name_)) return contents.shapes.at(name_);
  require_matrix(scales_);
  const std::optional<Shape> shape = infer_shape(checkpoint_, name_, codes_.shape, scales_.shape);
  knows_shape_ = shape.has_value();
  return shape.value_or(Shape{scales_.rows(), codes_.columns()});
}

void StoredModule::open_shifts() {
  shifts_ = &shifts_of(checkpoint_, name_);
  // Upstream's HQQ gives an ungrouped Conv2d a shift for each row of each kernel.
  const Shape& shape = layout_.shape;
  if (shape.size() == 4 && layout_.groups_per_row() == 1 &&
      shifts_->shape == Shape{shape[0], shape[1], shape[2], 1}) {
    group_columns_ = std::min(group_columns_, shape[3]);
  } else {
    shifts_->expect_shape(layout_.scales_shape());
  }
}

CompressedModule StoredModule::describe() const {
  CompressedModule module{
      .name = name_, .scheme = setting_.scheme(), .dense_shape = layout_.shape, .tensors = {codes_, scales_}};
  if (shifts_ != nullptr) module.tensors.push_back(*shifts_);
  std::ranges::copy(activation_tensors(checkpoint_, name_), std::back_inserter(module.tensors));
  return module;
}

void StoredModule::require_shape() const {
  if (knows_shape_) return;
  codes_.fail("does not record the shape of its weight",
              fmt::format(R"(give it in {} beside the weights, as {{"{}": [outputs, inputs]}})"
                          " or, for a convolution, with all four axes",
                          kShapesFile, name_));
}

void StoredModule::read_codes(size_t row, std::span<uint8_t> codes) const {
  const QType& type = layout_.type;
  if (!type.is_affine()) {
    std::memcpy(codes.data(), codes_.row_data(row), codes.size());
    if (!type.is_float8() || all_finite(type.dtype, codes)) return;
    // Upstream stores 0 / 0 for the zeros of a row whose scale is zero.
    float scale = 0;
    read_group_values(scales_, row, {&scale, 1});
    if (scale != 0) codes_.fail_not_finite(row);
    std::ranges::fill(codes, 0);
    return;
  }
  const size_t plane_size = layout_.packed_rows() * layout_.group_columns;
  const auto mask = static_cast<uint8_t>(type.largest_code);
  for (size_t first = row * layout_.columns; !codes.empty();) {
    const size_t count = std::min(codes.size(), plane_size - first % plane_size);
    const auto* packed = reinterpret_cast<const uint8_t*>(codes_.data) + first % plane_size;
    // A product and a fixed shift vectorise in 16 bits, where a variable shift would take 32.
    const auto raise = static_cast<uint16_t>(0x100 >> (first / plane_size * type.bits & 7));
    uint8_t* target = codes.data();
#pragma omp simd
    for (size_t i = 0; i < count; ++i)
      target[i] = static_cast<uint8_t>(static_cast<uint16_t>(packed[i] * raise) >> 8) & mask;
    first += count;
    codes = codes.subspan(count);
  }
}

void StoredModule::read_group_values(const Tensor& stored, size_t first_row, std::span<float> values) const {
  const size_t first = first_row * groups_per_row();
  const size_t repeats = layout_.rows * groups_per_row() / stored.elements();
  if (repeats == 1) return read_finite(stored, first, values);
  // A smaller tensor is broadcast, along its last axis or along all the others.
  const bool along_last_axis = stored.shape.back() == 1;
  for (size_t i = 0; i < values.size(); ++i) {
    read_finite(stored, along_last_axis ? (first + i) / repeats : (first + i) % stored.elements(),
                values.subspan(i, 1));
  }
}

void StoredModule::read_factors(size_t row, std::span<float> scales, std::span<float> shifts) const {
  read_group_values(scales_, row, scales);
  read_group_values(*shifts_, row, shifts);
  if (is_dense_float(shifts_->dtype)) return;
  for (size_t i = 0; i < shifts.size(); ++i) shifts[i] *= scales[i];
}

CodedMatrix StoredModule::matrix() const {
  const QType& type = layout_.type;
  // Upstream multiplies in the model's type. Bytes are faster, and lose far less than the weights do.
  CodedMatrix matrix{.name = name_, .rows = layout_.rows, .input = {layout_.columns, nullptr, Unrounded{8}}};
  if (type.is_affine()) {
    const DType factor_type = shifts_->dtype == scales_.dtype ? scales_.dtype : DType::F32;
    matrix.terms = {{layout_.columns, AffineTerm{type.bits, group_columns_, factor_type,
                                                 std::bind_front(&StoredModule::read_codes, this),
                                                 std::bind_front(&StoredModule::read_factors, this)}}};
    return matrix;
  }

  matrix.scales.resize(layout_.rows);
  read_group_values(scales_, 0, matrix.scales);
  const auto read_floats = [this](size_t row, std::span<std::byte> elements) {
    read_codes(row, {reinterpret_cast<uint8_t*>(elements.data()), elements.size()});
  };
  const auto read_integers = [this](size_t row, std::span<uint8_t> codes) {
    read_codes(row, codes);
    flip_top_bits(codes);
  };
  matrix.terms = {type.is_float8() ? Term{layout_.columns, FloatTerm{type.dtype, read_floats}}
                                   : Term{layout_.columns, TableTerm{int8_codebook(), read_integers}}};
  return matrix;
}

void StoredModule::add_rounding(CodedMatrix& matrix) const {
  if (setting_.activations == nullptr) return;
  const auto rounding = [&](const char* suffix) {
    return RoundByScale{setting_.activations->dtype, read_activation_scale(checkpoint_.at(name_ + suffix))};
  };
  matrix.input.rounding = rounding(kInputScaleSuffix);
  matrix.output_rounding = rounding(kOutputScaleSuffix);
}

std::vector<TensorSpec> activation_tensors(const Checkpoint& checkpoint, const std::string& module) {
  std::vector<TensorSpec> tensors;
  for (const char* suffix : {kInputScaleSuffix, kOutputScaleSuffix}) {
    if (const Tensor* scale = checkpoint.find(module + suffix)) tensors.push_back(*scale);
  }
  return tensors;
}

}  // namespace bitfold::quanto
