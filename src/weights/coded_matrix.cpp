#include "weights/coded_matrix.h"

#include <cstring>
#include <numeric>

#include "containers/float4.h"

namespace bitfold {
namespace {

BlockTerm float4_term(const Tensor& weight) {
  const auto read_row = [weight, stored = *weight.derivation->float4](size_t row, BlockRow& target) {
    const std::byte* codes = stored.codes + row * stored.stride * kFloat4Block / 2;
    for (size_t i = 0; i < target.codes.size() / 2; ++i) {
      target.codes[2 * i] = static_cast<uint8_t>(codes[i]) & 15;
      target.codes[2 * i + 1] = static_cast<uint8_t>(codes[i]) >> 4;
    }
    for (size_t block = 0; block < target.scales.size(); ++block) {
      const auto exponent = static_cast<uint8_t>(stored.exponents[row * stored.stride + block]);
      if (exponent == UINT8_MAX) weight.fail_not_finite(row);
      target.scales[block] = float4_scale(exponent);
    }
  };
  return {{kFloat4Levels, kFloat4Block, kFloat4Block, 0, false, DType::BF16}, read_row};
}

Term derived_term(const Tensor& weight) {
  if (weight.derivation->float4) return {weight.columns(), float4_term(weight)};
  const auto read_row = [weight](size_t row, std::span<std::byte> elements) {
    std::vector<float> values(weight.columns());
    weight.read_rows(row, values);
    narrow(weight.dtype, values, elements.data());
  };
  return {weight.columns(), FloatTerm{weight.dtype, read_row}};
}

}  // namespace

const CodebookPtr& int8_codebook() {
  static const CodebookPtr codebook = [] {
    std::vector<float> values(256);
    std::iota(values.begin(), values.end(), -128.0F);
    return std::make_shared<const Codebook>(Codebook{std::move(values)});
  }();
  return codebook;
}

void flip_top_bits(std::span<uint8_t> bytes) {
  uint8_t* data = bytes.data();
#pragma omp simd
  for (size_t i = 0; i < bytes.size(); ++i) data[i] ^= 0x80;
}

CodedMatrix dense_matrix(const Tensor& weight, bool transposed) {
  if (weight.derivation) {
    if (transposed)
      weight.fail("is a Conv1D, which bitfold reads only as dense floats", "use the dense model");
    return {.name = weight.name,
            .rows = weight.rows(),
            .input = {weight.columns()},
            .terms = {derived_term(weight)}};
  }
  FloatTerm term{weight.expect_dense_float().dtype};
  if (transposed) {
    term.read_row = [weight](size_t row, std::span<std::byte> elements) {
      const size_t size = dtype_size(weight.dtype);
      const size_t stride = weight.columns() * size;
      const std::byte* source = weight.data + row * size;
      for (size_t i = 0; i < elements.size(); i += size, source += stride)
        std::memcpy(&elements[i], source, size);
    };
  } else {
    term.read_row = [weight](size_t row, std::span<std::byte> elements) {
      std::memcpy(elements.data(), weight.row_data(row), elements.size());
    };
    term.stored = weight;
  }
  const size_t columns = transposed ? weight.rows() : weight.columns();
  return {.name = weight.name,
          .rows = transposed ? weight.columns() : weight.rows(),
          .input = {columns},
          .terms = {{columns, std::move(term)}}};
}

}  // namespace bitfold
