#include "formats/vptq/stored_module.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include <fmt/core.h>

#include "formats/vptq/bit_stream.h"

namespace bitfold::vptq {
namespace {

constexpr std::string_view kDamagedFix = "download or save the model again";

/// Integers are unsigned whatever their label says, and upstream may even label 16-bit ones as floats.
void expect_type(const Tensor& tensor, DType expected) {
  const DType label = tensor.dtype;
  if (is_dense_float(expected)) {
    tensor.expect_dense_float();
  } else if (expected == DType::I32) {
    if (label != DType::U32) tensor.expect_dtype(expected);
  } else if (label != DType::I16 && label != DType::U16 && label != DType::F16) {
    if (label != DType::I64 || !tensor.name.ends_with(kPermutationSuffix)) tensor.expect_dtype(expected);
  }
}

/// An element of a 16-bit or 64-bit tensor, which must be below `limit`.
uint32_t read_index(const Tensor& tensor, size_t element, size_t limit) {
  uint64_t index = 0;
  if (tensor.dtype == DType::I64) {
    std::memcpy(&index, tensor.data + 8 * element, 8);
  } else {
    std::memcpy(&index, tensor.data + 2 * element, 2);
  }
  if (index >= limit) {
    tensor.fail(
        fmt::format("holds {} at element {}, where the largest allowed is {}", index, element, limit - 1),
        kDamagedFix);
  }
  return static_cast<uint32_t>(index);
}

void read_finite(const Tensor& tensor, size_t row, std::span<float> values) {
  tensor.read_rows(row, values);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    tensor.fail("has a NaN or an infinity", kDamagedFix);
  }
}

}  // namespace

StoredModule::StoredModule(const Checkpoint& checkpoint, std::string name, const Layout& layout)
    : checkpoint_(checkpoint), name_(std::move(name)), layout_(layout) {
  for (const TensorSpec& expected : layout.tensors(name_, DType::BF16)) {
    checkpoint.check([&] {
      const Tensor& stored = checkpoint.at(expected.name);
      tensors_.push_back(stored);
      expect_type(stored.expect_shape(expected.shape), expected.dtype);
    });
  }
  if (layout.has_bias) checkpoint.check([&] { tensor(".bias").expect_shape({layout.rows}); });
  // Passing over one of these would give a model that runs, but wrongly.
  for (const char* suffix : {kResidualsSuffix, kPermutationSuffix, kScalesSuffix}) {
    const Tensor* stored = checkpoint.find(name_ + suffix);
    if (stored != nullptr && std::ranges::count(tensors_, stored->name, &TensorSpec::name) == 0) {
      checkpoint.check([&] {
        stored->fail("is switched off in the config", "restore the config that was saved with the weights");
      });
    }
  }
}

std::vector<uint32_t> StoredModule::column_order() const {
  std::vector<uint32_t> order(layout_.columns);
  std::iota(order.begin(), order.end(), 0);
  if (!layout_.permuted) return order;
  const Tensor& stored = tensor(kPermutationSuffix);
  std::vector<bool> seen(order.size());
  for (size_t position = 0; position < order.size(); ++position) {
    const uint32_t column = order[position] = read_index(stored, position, order.size());
    if (seen[column]) stored.fail(fmt::format("names column {} twice", column), kDamagedFix);
    seen[column] = true;
  }
  return order;
}

std::vector<float> StoredModule::norm_values(const char* suffix) const {
  if (layout_.norm == Norm::None) return {};
  std::vector<float> values(tensor(suffix).elements());
  read_finite(tensor(suffix), 0, values);
  return values;
}

std::vector<float> StoredModule::codebook(const Band& band) const {
  std::vector<float> values(band.codec.codebook_values());
  const size_t main_values = band.codec.centroids * band.codec.vector_len;
  read_finite(tensor(band.is_outliers ? kOutlierCentroidsSuffix : kCentroidsSuffix), band.group,
              std::span(values).first(main_values));
  if (band.codec.residuals > 0) {
    read_finite(tensor(kResidualsSuffix), band.group, std::span(values).subspan(main_values));
  }
  return values;
}

void StoredModule::read_fields(const Band& band, size_t vector_row, std::span<uint32_t> fields) const {
  const Codec& codec = band.codec;
  const Tensor& indices = tensor(band.is_outliers ? kOutlierIndicesSuffix : kIndicesSuffix);
  const size_t row = band.group * band.vector_rows + vector_row;
  if (layout_.packed && !band.is_outliers) {
    std::vector<uint32_t> words(band.packed_row_words());
    const size_t row_bytes = std::span(words).size_bytes();
    std::memcpy(words.data(), indices.data + row * row_bytes, row_bytes);
    const size_t bits = codec.field_bits();
    for (size_t i = 0; i < fields.size(); ++i) fields[i] = read_field(words.data(), i, bits);
    return;
  }
  const Tensor* residuals = codec.residuals > 0 ? &tensor(kResidualIndicesSuffix) : nullptr;
  for (size_t i = 0; i < fields.size(); ++i) {
    fields[i] = read_index(indices, row * band.columns + i, codec.centroids);
    if (residuals != nullptr) {
      fields[i] |= read_index(*residuals, row * band.columns + i, codec.residuals) << codec.main_bits();
    }
  }
}

void StoredModule::decode_band(const Band& band, std::span<const uint32_t> columns, size_t first_row,
                               Floats rows) const {
  const Codec& codec = band.codec;
  const size_t main_bits = codec.main_bits();
  const std::vector<float> entries = codebook(band);
  std::vector<uint32_t> fields(band.columns);
  for (size_t row = first_row; row < first_row + rows.rows; ++row) {
    const size_t element = row % codec.vector_len;
    if (row == first_row || element == 0) read_fields(band, row / codec.vector_len, fields);
    const auto value_of = [&](size_t entry) { return entries[entry * codec.vector_len + element]; };
    for (size_t i = 0; i < fields.size(); ++i) {
      float weight = value_of(fields[i] & low_bits(main_bits));
      if (codec.residuals > 0) weight += value_of(codec.centroids + (fields[i] >> main_bits));
      rows.row(row - first_row)[columns[i]] = weight;
    }
  }
}

void StoredModule::decode(size_t first_row, Floats rows) const {
  const std::vector<uint32_t> order = column_order();
  for (const Band& band : layout_.bands()) {
    decode_band(band, std::span(order).subspan(band.first_column, band.columns), first_row, rows);
  }
  if (layout_.norm == Norm::None) return;

  const std::vector<float> scale = scales();
  const std::vector<float> offset = offsets();
  for (size_t row = 0; row < rows.rows; ++row) {
    for (size_t column = 0; column < rows.columns; ++column) {
      const size_t i = layout_.norm == Norm::Rows ? first_row + row : column;
      rows.row(row)[column] = rows.row(row)[column] * scale[i] + offset[i];
    }
  }
}

void StoredModule::release() const {
  for (const TensorSpec& spec : tensors_) checkpoint_.at(spec.name).release();
}

}  // namespace bitfold::vptq
