#include "formats/orbitquant/storage/adaln.h"

#include <bit>

#include <fmt/core.h>

#include "backends/cpu/products/dense_linear.h"
#include "base/float16.h"

namespace bitfold::orbitquant {
namespace {

constexpr int kZeroCode = 8;

void round_to_bfloat16(std::span<float> values) {
  float* data = values.data();
#pragma omp simd
  for (size_t i = 0; i < values.size(); ++i) data[i] = static_cast<float>(BFloat16::from(data[i]));
}

class BFloat16Output final : public Linear {
 public:
  explicit BFloat16Output(LinearPtr inner)
      : Linear(inner->in_features(), inner->out_features()), inner_(std::move(inner)) {}

  void apply(ConstFloats x, Floats y) const override {
    inner_->apply(x, y);
    for (size_t token = 0; token < y.rows; ++token) round_to_bfloat16(y.row(token));
  }

 private:
  LinearPtr inner_;
};

float encode_group(std::span<const float> weights, uint8_t* codes) {
  // Compared as integers, magnitudes keep their order, and infinity and NaN come out on top.
  auto peak = std::bit_cast<int32_t>(1e-12F);
  for (const float weight : weights) peak = std::max(peak, std::bit_cast<int32_t>(std::abs(weight)));
  const float scale = std::bit_cast<float>(peak) / 7;

  // Floats near 1.5 * 2^23 are whole numbers, so the addition rounds and the low bits are the code.
  constexpr float kShift = 0x1.8p23F + kZeroCode;
#pragma omp simd
  for (size_t i = 0; i < weights.size(); ++i) {
    codes[i] = static_cast<uint8_t>(std::bit_cast<uint32_t>(weights[i] / scale + kShift));
  }
  return scale;
}

void decode_group(const uint8_t* codes, float scale, std::span<float> weights) {
  float* target = weights.data();
#pragma omp simd
  for (size_t i = 0; i < weights.size(); ++i) target[i] = static_cast<float>(codes[i] - kZeroCode) * scale;
}

}  // namespace

void encode_adaln_row(std::span<const float> row, std::span<uint8_t> codes, std::span<float> scales) {
  const size_t group_size = codes.size() / scales.size();
  for (size_t group = 0, first = 0; group < scales.size(); ++group, first += group_size) {
    scales[group] = encode_group(row.subspan(first, std::min(group_size, row.size() - first)), &codes[first]);
  }
  std::ranges::fill(codes.subspan(row.size()), kZeroCode);
}

void decode_adaln(const StoredModule& module, const Config& config, size_t first_row, Floats rows) {
  std::vector<uint8_t> codes(module.layout.codes_per_row(config));
  for (size_t row = 0; row < rows.rows; ++row) {
    module.read_indices(first_row + row, codes);
    const std::vector<float> scales = module.read_scales(first_row + row, 1);
    for (size_t first = 0; first < rows.columns; first += config.adaln_group_size) {
      const size_t count = std::min(config.adaln_group_size, rows.columns - first);
      decode_group(&codes[first], scales[first / config.adaln_group_size],
                   rows.row(row).subspan(first, count));
    }
    // Files do not record the width, so it may have been inferred.
    if (std::ranges::any_of(std::span(codes).subspan(rows.columns),
                            [](uint8_t code) { return code != kZeroCode; })) {
      module.codes->fail(
          fmt::format("holds weights beyond the {} inputs that the module seems to have", rows.columns),
          "compress the dense model again with bitfold, which records the width");
    }
  }
}

LinearPtr adaln_linear(const StoredModule& module, const Config& config, std::vector<float> bias,
                       Runtime& runtime) {
  // Its own copies of the tensors keep the file mapped.
  const auto decode = [layout = module.layout, codes = *module.codes, scales = *module.scales, config](
                          size_t first_row, Floats rows) {
    decode_adaln({layout, &codes, &scales}, config, first_row, rows);
    for (size_t row = 0; row < rows.rows; ++row) round_to_bfloat16(rows.row(row));
  };
  round_to_bfloat16(bias);
  LinearPtr product = decoding_linear(module.layout.out_features, module.layout.in_features, decode,
                                      std::move(bias), runtime);
  return std::make_unique<BFloat16Output>(with_input_transform(round_to_bfloat16, std::move(product)));
}

}  // namespace bitfold::orbitquant
