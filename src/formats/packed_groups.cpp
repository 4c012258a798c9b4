#include "formats/packed_groups.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include <fmt/core.h>

#include "weights/bit_fields.h"

namespace bitfold {
namespace {

/// Brings each group's columns together. Null if they are already.
std::shared_ptr<const Transform> gather_groups(const Tensor& tensor, size_t group_columns) {
  std::vector<uint32_t> groups(tensor.elements());
  read_words(tensor, 0, 1, groups);
  Transform transform{std::vector<uint32_t>(groups.size()), std::vector<float>(groups.size(), 1)};
  std::iota(transform.sources.begin(), transform.sources.end(), 0);
  std::ranges::sort(transform.sources, {},
                    [&](uint32_t column) { return std::pair(groups[column], column); });
  for (size_t i = 0; i < groups.size(); ++i) {
    if (groups[transform.sources[i]] == i / group_columns) continue;
    tensor.fail(fmt::format("does not put {} columns in each group", group_columns),
                "download or save the model again");
  }
  return std::ranges::is_sorted(groups) ? nullptr : std::make_shared<const Transform>(std::move(transform));
}

}  // namespace

void read_words(const Tensor& tensor, size_t first, size_t stride, std::span<uint32_t> words) {
  for (size_t i = 0; i < words.size(); ++i)
    std::memcpy(&words[i], tensor.data + (first + i * stride) * sizeof(uint32_t), sizeof(uint32_t));
}

void unpack_fields(std::span<const uint32_t> words, size_t bits, std::span<uint8_t> fields) {
  for (size_t i = 0; i < fields.size(); ++i)
    fields[i] = static_cast<uint8_t>(read_field(words.data(), i, bits));
}

std::string packed_scheme(size_t bits, size_t group_columns, size_t columns) {
  return group_columns < columns ? fmt::format("int{}, groups of {}", bits, group_columns)
                                 : fmt::format("int{}", bits);
}

std::string PackedGroups::scheme() const {
  return packed_scheme(bits, group_columns, module.in_features()) + (read_zeros ? ", zero points" : "");
}

CodedMatrix PackedGroups::matrix() const {
  const size_t columns = module.in_features();
  const std::shared_ptr<const Transform> transform =
      column_groups != nullptr ? gather_groups(*column_groups, group_columns) : nullptr;
  const auto read_gathered = [this, transform](size_t row, std::span<uint8_t> codes) {
    std::vector<uint8_t> stored(codes.size());
    read_codes(row, stored);
    std::ranges::transform(transform->sources, codes.begin(),
                           [&](uint32_t column) { return stored[column]; });
  };
  const auto read_factors = [this](size_t row, std::span<float> row_scales, std::span<float> shifts) {
    std::vector<uint8_t> zeros(shifts.size(), static_cast<uint8_t>(1U << (bits - 1)));
    if (read_zeros) read_zeros(row, zeros);
    for (size_t group = 0; group < zeros.size(); ++group) {
      widen(scales->dtype,
            scales->data + scales->offset_of(row * scale_strides.first + group * scale_strides.second),
            row_scales.subspan(group, 1));
      if (!std::isfinite(row_scales[group])) scales->fail_not_finite(scale_strides.second > 1 ? group : row);
      shifts[group] = row_scales[group] * static_cast<float>(zeros[group]);
    }
  };
  // A scale times a power of two stays exact, but may leave the range of halves.
  const DType factor_type =
      !read_zeros && (scales->dtype == DType::BF16 || bits <= 4) ? scales->dtype : DType::F32;
  return {.name = module.name,
          .rows = module.out_features(),
          .input = {columns, transform},
          .terms = {{columns, AffineTerm{bits, group_columns, factor_type,
                                         transform ? CodeReader(read_gathered) : read_codes, read_factors}}}};
}

}  // namespace bitfold
