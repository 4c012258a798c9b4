#include "kernels/integer_matrix.h"

#include <cstring>
#include <limits>
#include <numeric>

namespace bitfold {
namespace {

bool is_consecutive(const Alphabet& alphabet) {
  return std::ranges::adjacent_find(alphabet, [](int low, int high) { return high != low + 1; }) ==
         alphabet.end();
}

Coding narrowest_coding(const Alphabet& alphabet) {
  if (alphabet.size() <= 4) return is_consecutive(alphabet) ? Coding::Crumbs : Coding::CrumbTable;
  return alphabet.size() <= 16 ? Coding::NibbleTable : Coding::Bytes;
}

}  // namespace

Alphabet int8_alphabet() {
  Alphabet alphabet(256);
  for (size_t code = 0; code < alphabet.size(); ++code) alphabet[code] = static_cast<int8_t>(code ^ 0x80);
  return alphabet;
}

void to_int8_codes(const std::byte* weights, std::span<uint8_t> codes) {
#pragma omp simd
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = std::to_integer<uint8_t>(weights[i]) ^ 0x80;
}

IntegerMatrix::IntegerMatrix(size_t columns, const Alphabet& alphabet, RowReader read_row,
                             std::vector<float> scales, std::vector<float> bias, Runtime& runtime)
    : rows_(scales.size()),
      columns_(columns),
      coding_(narrowest_coding(alphabet)),
      offset_(-alphabet.front()),
      largest_byte_(alphabet.back() - alphabet.front()),
      scales_(std::move(scales)),
      bias_(std::move(bias)),
      lines_(Buffer<uint8_t>::for_weights(ceil_div(rows_, kPanelRows) * panel_bytes())) {
  scales_.resize(round_up(rows_, kPanelRows));
  bias_.resize(scales_.size());

  std::array<uint8_t, 256> byte_of_code{};
  for (size_t code = 0; code < alphabet.size(); ++code)
    byte_of_code[code] = static_cast<uint8_t>(alphabet[code] + offset_);
  std::copy_n(byte_of_code.begin(), table_.size(), table_.begin());
  const bool look_up_now = coding_ == Coding::Bytes && !is_consecutive(alphabet);

  runtime.pool.for_each_run(rows_, kPanelRows, [&](size_t first_row, size_t count) {
    std::vector<uint8_t> padded(kPanelRows * padded_columns());
    const MatrixView<uint8_t> codes{padded.data(), kPanelRows, padded_columns()};
    for (size_t i = 0; i < count; ++i) read_row(first_row + i, codes.row(i).first(columns_));
    if (look_up_now) {
      for (uint8_t& code : padded) code = byte_of_code[code];
    }
    integer_kernels(runtime.isa).pack_panel(codes, coding_, &lines_[first_row / kPanelRows * panel_bytes()]);
  });
}

Dot IntegerMatrix::fastest_dot(int largest_activation) const {
  const auto fit_16_bits = [&](size_t products) {
    return products * largest_byte_ * largest_activation <= size_t{std::numeric_limits<int16_t>::max()};
  };
  if (largest_activation > std::numeric_limits<int8_t>::max() || !fit_16_bits(2)) return Dot::Words;
  return fit_16_bits(kSmallProducts) ? Dot::SmallBytes : Dot::Bytes;
}

IntegerPanels IntegerMatrix::panels(size_t first_row, size_t count) const {
  return {&lines_[first_row / kPanelRows * panel_bytes()],
          &scales_[first_row],
          &bias_[first_row],
          count,
          padded_columns(),
          coding_,
          table_,
          offset_};
}

}  // namespace bitfold
