#include "weights/coded_matrix.h"

#include <cstring>
#include <numeric>

namespace bitfold {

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
