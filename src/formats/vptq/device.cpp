// As on the CPU, the permutation and the column scales move from the weights to the input, and the offsets to
// one sum a token.
#include "formats/vptq/device.h"

#include <algorithm>

#include "formats/vptq/bit_stream.h"

namespace bitfold::vptq {
namespace {

device::Codebooks codebooks_of(const StoredModule& module, const Band& band) {
  const Codec& codec = band.codec;
  const std::vector<float> values = module.codebook(band);
  const auto residuals = values.begin() + static_cast<ptrdiff_t>(codec.centroids * codec.vector_len);
  return {codec.vector_len,
          codec.main_bits(),
          codec.residual_bits(),
          {values.begin(), residuals},
          {residuals, values.end()}};
}

device::RowReader field_reader(const StoredModule& module, const Band& band) {
  return [&module, band](size_t vector_row, std::span<std::byte> stored) {
    std::vector<uint32_t> fields(band.columns);
    module.read_fields(band, vector_row, fields);
    std::vector<uint32_t> words(stored.size() / sizeof(uint32_t) + 1);  // fields may have no bits
    for (size_t i = 0; i < fields.size(); ++i)
      write_field(words.data(), i, band.codec.field_bits(), fields[i]);
    std::ranges::copy(std::as_bytes(std::span(words)).first(stored.size()), stored.begin());
  };
}

}  // namespace

std::vector<device::Matrix> device_matrices(const StoredModule& module, const std::vector<float>& bias) {
  const Layout& layout = module.layout();
  const std::vector<uint32_t> order = module.column_order();
  const std::vector<float> scales = module.scales();

  std::vector<device::Matrix> matrices;
  for (const Band& band : layout.bands()) {
    device::Input input{.features = layout.columns};
    for (const uint32_t column : std::span(order).subspan(band.first_column, band.columns)) {
      input.sources.push_back(column);
      input.factors.push_back(layout.norm == Norm::Columns ? scales[column] : 1);
    }
    device::Matrix& matrix = matrices.emplace_back();
    matrix.scheme = {.input = std::move(input), .coding = device::Coding::Vectors};
    matrix.rows = layout.rows;
    matrix.read_row = field_reader(module, band);
    if (layout.norm == Norm::Rows) matrix.scales = scales;
    matrix.continues = matrices.size() > 1;
    matrix.codebooks = codebooks_of(module, band);
  }

  device::Matrix& first = matrices.front();
  first.bias = bias;
  if (layout.norm != Norm::None) {
    const bool by_rows = layout.norm == Norm::Rows;
    first.offsets = by_rows ? module.offsets() : std::vector(layout.rows, 1.0F);
    first.scheme.input.offsets = by_rows ? std::vector(layout.columns, 1.0F) : module.offsets();
  }
  return matrices;
}

}  // namespace bitfold::vptq
