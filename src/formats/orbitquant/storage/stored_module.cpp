#include "formats/orbitquant/storage/stored_module.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "formats/orbitquant/storage/adaln.h"
#include "formats/orbitquant/storage/bit_stream.h"

namespace bitfold::orbitquant {
namespace {

void read_finite(const Tensor& scales, size_t first_row, std::span<float> values) {
  scales.read_rows(first_row, values);
  const auto bad = std::ranges::find_if_not(values, [](float value) { return std::isfinite(value); });
  if (bad != values.end()) scales.fail_not_finite(first_row + (bad - values.begin()) / scales.columns());
}

AffineTerm adaln_term(const StoredModule& module, const Config& config) {
  const auto read_codes = [&module, padded_size = module.layout.codes_per_row(config)](
                              size_t row, std::span<uint8_t> codes) {
    std::vector<uint8_t> padded(padded_size);
    unpack_indices(module.codes->bytes(), kAdaLnBits, row * padded_size, padded);
    std::copy_n(padded.begin(), codes.size(), codes.begin());
    // Files do not record the width, so it may have been inferred.
    if (std::ranges::all_of(std::span(padded).subspan(codes.size()),
                            [](uint8_t code) { return code == kAdaLnZeroCode; }))
      return;
    module.codes->fail(
        fmt::format("holds weights beyond the {} inputs that the module seems to have", codes.size()),
        "compress the dense model again with bitfold, which records the width");
  };
  const auto read_factors = [&module](size_t row, std::span<float> scales, std::span<float> shifts) {
    read_finite(*module.scales, row, scales);
    std::ranges::transform(scales, shifts.begin(), [](float scale) { return kAdaLnZeroCode * scale; });
  };
  return {kAdaLnBits, config.adaln_group_size, DType::F32, read_codes, read_factors};
}

}  // namespace

CodedMatrix StoredModule::matrix(const Config& config, const Bases& bases) const {
  const size_t width = layout.in_features;
  CodedMatrix matrix{.name = layout.name, .rows = layout.out_features, .input = {width}};
  if (layout.storage == Storage::AdaLn) {
    matrix.terms = {{width, adaln_term(*this, config)}};
    return matrix;
  }
  // A rotated row is kept as its length, and an index for each coordinate of its direction.
  const auto read_indices = [this](size_t row, std::span<uint8_t> indices) {
    unpack_indices(codes->bytes(), layout.bits, row * indices.size(), indices);
  };
  matrix.input.transform = bases.rotation(width);
  matrix.terms = {{width, TableTerm{bases.codebook(width, layout.bits), read_indices}}};
  matrix.scales.resize(matrix.rows);
  read_finite(*scales, 0, matrix.scales);
  return matrix;
}

}  // namespace bitfold::orbitquant
