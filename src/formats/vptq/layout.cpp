#include "formats/vptq/layout.h"

#include <fmt/core.h>

namespace bitfold::vptq {

std::string Codec::name() const { return fmt::format("v{}-k{}-{}", vector_len, centroids, residuals); }

Band Layout::group_band(size_t group) const {
  return {.codec = codec,
          .first_column = outlier_columns + group * group_columns(),
          .columns = group_columns(),
          .vector_rows = ceil_div(rows, codec.vector_len),
          .group = group};
}

Band Layout::outlier_band() const {
  return {.codec = outlier_codec,
          .columns = outlier_columns,
          .vector_rows = ceil_div(rows, outlier_codec.vector_len),
          .is_outliers = true};
}

std::vector<Band> Layout::bands() const {
  std::vector<Band> bands;
  if (outlier_columns > 0) bands.push_back(outlier_band());
  for (size_t group = 0; group < groups; ++group) bands.push_back(group_band(group));
  return bands;
}

std::vector<TensorSpec> Layout::tensors(const std::string& module, DType dtype) const {
  std::vector<TensorSpec> tensors;
  const auto add = [&](const char* suffix, DType type, Shape shape) {
    tensors.push_back({module + suffix, type, std::move(shape)});
  };
  const Band group = group_band(0);
  add(kCentroidsSuffix, dtype, {groups, codec.centroids * codec.vector_len});
  if (codec.residuals > 0) add(kResidualsSuffix, dtype, {groups, codec.residuals * codec.vector_len});
  if (packed) {
    add(kIndicesSuffix, DType::I32, {groups, group.vector_rows, group.packed_row_words()});
  } else {
    add(kIndicesSuffix, DType::I16, {groups, group.vector_rows, group.columns});
    if (codec.residuals > 0) add(kResidualIndicesSuffix, DType::I16, tensors.back().shape);
  }
  if (outlier_columns > 0) {
    add(kOutlierCentroidsSuffix, dtype, {1, outlier_codec.codebook_values()});
    add(kOutlierIndicesSuffix, DType::I16, {1, outlier_band().vector_rows, outlier_columns});
  }
  if (permuted) add(kPermutationSuffix, packed ? DType::I16 : DType::I64, {columns});
  if (norm != Norm::None) {
    for (const char* suffix : {kScalesSuffix, kOffsetsSuffix}) {
      add(suffix, dtype, {norm == Norm::Rows ? rows : columns});
    }
  }
  return tensors;
}

std::string Layout::scheme() const {
  std::string scheme = codec.name();
  if (groups > 1) scheme += fmt::format(", {} groups", groups);
  if (outlier_columns > 0) {
    scheme += fmt::format(", outliers v{}-k{}", outlier_codec.vector_len, outlier_codec.centroids);
  }
  return scheme;
}

}  // namespace bitfold::vptq
