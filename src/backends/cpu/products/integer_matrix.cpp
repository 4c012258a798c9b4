#include "backends/cpu/products/integer_matrix.h"

#include <bit>
#include <cstring>
#include <limits>
#include <numeric>

#include "base/weight_buffer.h"

namespace bitfold {
namespace {

bool is_consecutive(const Alphabet& alphabet) {
  return std::ranges::adjacent_find(alphabet, [](int low, int high) { return high != low + 1; }) ==
         alphabet.end();
}

Coding narrowest_coding(const Alphabet& alphabet) {
  if (alphabet.size() <= 4 && is_consecutive(alphabet)) return Coding::Plain2;
  return table_coding(std::bit_width(alphabet.size() - 1));
}

void add_to_each(std::span<uint8_t> bytes, uint8_t term) {
  uint8_t* data = bytes.data();
#pragma omp simd
  for (size_t i = 0; i < bytes.size(); ++i) data[i] += term;
}

/// Fills one row's part of each line of a panel.
void pack_two_of_four(std::span<const uint8_t> weights, uint8_t* line) {
  // Words are arranged with a group's even columns first, and these are the places in that order.
  constexpr std::array<size_t, kGroupColumns> kColumnAt = {0, 2, 1, 3};
  for (size_t first = 0; first < weights.size(); first += kSparseBlockColumns) {
    std::array<uint32_t, code_bits(Coding::TwoOfFour)> words{};
    for (size_t group = 0; group < kSparseBlockColumns / kGroupColumns; ++group) {
      const auto at = [&](uint32_t place) {
        return uint32_t{weights[first + group * kGroupColumns + kColumnAt[place]]};
      };
      uint32_t present = 0;
      for (uint32_t place = 0; place < kGroupColumns; ++place) present |= uint32_t{at(place) != 0} << place;
      // The lowest and the highest place that holds a weight, if need be made two by a place with a zero.
      const auto low = static_cast<uint32_t>(std::countr_zero(present | 0b0100));
      const auto high = static_cast<uint32_t>(std::bit_width(present | 2U << low) - 1);
      words[0] |= (low | high << 16) << (2 * group);
      words[1 + group / 2] |= (at(low) | at(high) << 16) << (8 * (group % 2));
    }
    for (const uint32_t word : words) {
      std::memcpy(line, &word, sizeof word);
      line += kLineBytes;
    }
  }
}

/// Turns a row's bytes into its words of `Coding::SixOfEight`, in place.
void squeeze_out_zeros(std::span<uint8_t> row, uint8_t zero) {
  constexpr size_t kWords = code_bits(Coding::SixOfEight);
  for (size_t block = 0; block < row.size() / kSparseBlockColumns; ++block) {
    std::array<uint32_t, kWords> words{};
    const uint8_t* bytes = &row[block * kSparseBlockColumns];
    for (size_t pair = 0; pair < 4; ++pair, bytes += 2 * kGroupColumns) {
      // Both groups are read from their last columns, and pushed towards the middle of 48 bits.
      uint64_t even = 0;
      uint64_t odd = 0;
      for (size_t column = kGroupColumns; column-- > 0;) {
        const uint64_t first = bytes[column];
        const uint64_t second = bytes[kGroupColumns + column];
        even = first != zero ? even << 8 | first : even;
        odd = second != zero ? odd >> 8 | second << 40 : odd;
        words[0] |= (uint32_t{first != zero} | uint32_t{second != zero} << 1) << (8 * column + 2 * pair);
      }
      words[1 + pair] = static_cast<uint32_t>(even | odd);
      words[5 + pair / 2] |= static_cast<uint32_t>(odd >> 32) << (pair % 2 * 16);
    }
    std::memcpy(&row[block * sizeof words], words.data(), sizeof words);
  }
}

}  // namespace

IntegerMatrix::IntegerMatrix(size_t columns, Coding coding, std::vector<float> scales,
                             std::vector<float> bias, ThreadPool& pool)
    : rows_(scales.size()),
      columns_(columns),
      coding_(coding),
      scales_(std::move(scales)),
      bias_(std::move(bias)),
      lines_(weight_buffer<uint8_t>(ceil_div(rows_, kPanelRows) * panel_bytes(), pool)) {
  scales_.resize(round_up(rows_, kPanelRows));
  bias_.resize(scales_.size());
}

IntegerMatrix::IntegerMatrix(size_t columns, const Alphabet& alphabet, RowReader read_row,
                             std::vector<float> scales, std::vector<float> bias, Runtime& runtime,
                             bool six_of_eight)
    : IntegerMatrix(columns, six_of_eight ? Coding::SixOfEight : narrowest_coding(alphabet),
                    std::move(scales), std::move(bias), runtime.pool) {
  const IntegerKernels& kernels = integer_kernels(runtime.isa);
  const bool signed_bytes = kernels.byte_products == ByteProducts::SignedWeights && coding_ != Coding::Plain2;
  offset_ = signed_bytes ? 0 : -alphabet.front();
  largest_paired_byte_ = kernels.byte_products == ByteProducts::Paired ? alphabet.back() + offset_ : 0;
  std::array<uint8_t, 256> byte_of_code{};
  for (size_t code = 0; code < alphabet.size(); ++code) {
    byte_of_code[code] = static_cast<uint8_t>(alphabet[code] + offset_);
  }
  std::copy_n(byte_of_code.begin(), table_.size(), table_.begin());
  if (six_of_eight) table_.fill(static_cast<uint8_t>(offset_));
  const bool consecutive = is_consecutive(alphabet);

  const auto read_bytes = [&](size_t row, std::span<uint8_t> codes) {
    read_row(row, codes);
    if (coding_ == Coding::Plain8 && !consecutive) {
      for (uint8_t& code : codes) code = byte_of_code[code];
    } else if (code_bits(coding_) > 6 && signed_bytes) {
      add_to_each(codes, byte_of_code[0]);
    }
  };
  pack(read_bytes, runtime);
}

void IntegerMatrix::pack(RowReader read_row, Runtime& runtime) {
  runtime.pool.for_each_run(rows_, kPanelRows, [&](size_t first_row, size_t count) {
    std::vector<uint8_t> padded(kPanelRows * padded_columns());
    const MatrixView<uint8_t> codes{padded.data(), kPanelRows, padded_columns()};
    for (size_t i = 0; i < count; ++i) read_row(first_row + i, codes.row(i).first(columns_));
    uint8_t* panel = &lines_[first_row / kPanelRows * panel_bytes()];
    if (coding_ != Coding::SixOfEight) return integer_kernels(runtime.isa).pack_panel(codes, coding_, panel);
    for (size_t i = 0; i < count; ++i) {
      std::ranges::fill(codes.row(i).subspan(columns_), table_[0]);
      squeeze_out_zeros(codes.row(i), table_[0]);
    }
    integer_kernels(runtime.isa)
        .pack_panel(codes.slice_columns(0, panel_bytes() / kPanelRows), Coding::Plain8, panel);
  });
}

IntegerMatrix IntegerMatrix::floating(size_t columns, RowReader read_row, std::vector<float> scales,
                                      std::vector<float> bias, Runtime& runtime) {
  IntegerMatrix matrix(columns, Coding::Floating, std::move(scales), std::move(bias), runtime.pool);
  matrix.table_ = {1, 2, 4, 8, 16, 32, 64, 128};
  matrix.pack(read_row, runtime);
  return matrix;
}

IntegerMatrix IntegerMatrix::two_of_four(size_t columns, RowReader read_row, std::vector<float> scales,
                                         std::vector<float> bias, Runtime& runtime) {
  IntegerMatrix matrix(columns, Coding::TwoOfFour, std::move(scales), std::move(bias), runtime.pool);
  runtime.pool.for_each_run(matrix.rows_, kPanelRows, [&](size_t first_row, size_t count) {
    uint8_t* panel = &matrix.lines_[first_row / kPanelRows * matrix.panel_bytes()];
    std::vector<uint8_t> weights(columns);
    for (size_t i = 0; i < count; ++i) {
      read_row(first_row + i, weights);
      pack_two_of_four(weights, panel + i * kGroupColumns);
    }
  });
  return matrix;
}

Dot IntegerMatrix::fastest_dot(int largest_pair) const {
  if (coding_ == Coding::TwoOfFour || coding_ == Coding::Floating) return Dot::Words;
  const auto fit_16_bits = [&](size_t products) {
    return products / 2 * largest_paired_byte_ * largest_pair <= size_t{std::numeric_limits<int16_t>::max()};
  };
  if (!fit_16_bits(2)) return Dot::Words;
  return fit_16_bits(kSmallProducts) ? Dot::SmallBytes : Dot::Bytes;
}

IntegerPanels IntegerMatrix::panels(size_t first_row, size_t count) const {
  return {&lines_[first_row / kPanelRows * panel_bytes()],
          &scales_[first_row],
          &bias_[first_row],
          count,
          padded_columns(),
          coding_,
          table_.data(),
          offset_};
}

}  // namespace bitfold
