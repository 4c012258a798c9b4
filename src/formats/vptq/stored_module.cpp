#include "formats/vptq/stored_module.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include <fmt/core.h>

#include "weights/bit_fields.h"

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
  std::vector<float> values(tensor(suffix).elements());
  read_finite(tensor(suffix), 0, values);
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

VectorTerm StoredModule::term_of(const Band& band) const {
  const Codec& codec = band.codec;
  const Tensor& centroids = tensor(band.is_outliers ? kOutlierCentroidsSuffix : kCentroidsSuffix);
  VectorTerm term{.vector_len = codec.vector_len,
                  .centroid_bits = codec.main_bits(),
                  .residual_bits = codec.residual_bits(),
                  .codebook_type = centroids.dtype,
                  .centroids = std::vector<float>(codec.centroids * codec.vector_len),
                  .residuals = std::vector<float>(codec.residuals * codec.vector_len),
                  .read_fields = std::bind_front(&StoredModule::read_fields, this, band)};
  read_finite(centroids, band.group, term.centroids);
  if (codec.residuals == 0) return term;
  read_finite(tensor(kResidualsSuffix), band.group, term.residuals);
  if (tensor(kResidualsSuffix).dtype != centroids.dtype) term.codebook_type = DType::F32;
  return term;
}

// A weight is its vectors' sum times a scale, plus an offset. Those of a column move to the input.
CodedMatrix StoredModule::matrix() const {
  CodedMatrix matrix{.name = name_, .rows = layout_.rows, .input = {layout_.columns}};
  for (const Band& band : layout_.bands()) matrix.terms.push_back({band.columns, term_of(band)});
  Transform gather{column_order(), std::vector(layout_.columns, 1.0F)};
  if (layout_.norm == Norm::Rows) {
    matrix.scales = norm_values(kScalesSuffix);
    matrix.row_offsets = norm_values(kOffsetsSuffix);
    matrix.feature_offsets.assign(layout_.columns, 1);
  } else if (layout_.norm == Norm::Columns) {
    const std::vector<float> scales = norm_values(kScalesSuffix);
    std::ranges::transform(gather.sources, gather.factors.begin(),
                           [&](uint32_t column) { return scales[column]; });
    matrix.row_offsets.assign(layout_.rows, 1);
    matrix.feature_offsets = norm_values(kOffsetsSuffix);
  }
  matrix.input.transform = std::make_shared<const Transform>(std::move(gather));
  return matrix;
}

}  // namespace bitfold::vptq
