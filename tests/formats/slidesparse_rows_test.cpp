// The format's arithmetic, a row at a time.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include <gmock/gmock.h>

#include "backends/cpu/products/integer_linear.h"
#include "formats/bitnet/ternary.h"
#include "formats/slidesparse/prune.h"
#include "support/alphabets.h"
#include "weights/sliding.h"

namespace bitfold::slidesparse {
namespace {

using namespace bitnet;

using Row = std::vector<int8_t>;
using testing::ElementsAre;

template <class T>
Bytes bytes_of(std::vector<T>& values) {
  return std::as_writable_bytes(std::span(values));
}

Row random_row(size_t columns, std::mt19937& generator) {
  Row row(columns);
  for (int8_t& value : row) value = static_cast<int8_t>(generator());
  return row;
}

/// Two zeros in every group, and in some groups more.
Row random_sparse_row(Sparsity pattern, size_t columns, std::mt19937& generator) {
  Row row = random_row(pattern.padded_columns(columns), generator);
  for (size_t first = 0; first < row.size(); first += pattern.group_size) {
    const std::span group = std::span(row).subspan(first, pattern.group_size);
    std::ranges::fill(group.first(generator() % 4 == 0 ? 2 + generator() % (group.size() - 1) : 2), 0);
    std::ranges::shuffle(group, generator);
  }
  row.resize(columns);
  return row;
}

int32_t dot(const Row& a, const Row& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0); }

TEST(SlideSparseRows, SlideAndCompressTheWorkedExample) {
  Row dense = {1, 2, 3, 0, 4, 5, 0, 6};
  Row slid(12);
  ASSERT_TRUE(slide_row({8}, DType::I8, bytes_of(dense), bytes_of(slid)));
  EXPECT_THAT(slid, ElementsAre(1, 2, 0, 0, 3, 0, 4, 0, 0, 5, 0, 6));

  slid = {0, 5, 0, 6, 0, 0, 7, 0, 8, 0, 0, 0};
  Row values(6);
  Row lanes(3);
  compress_row(DType::I8, bytes_of(slid), bytes_of(values), bytes_of(lanes));
  EXPECT_THAT(values, ElementsAre(5, 6, 7, 0, 8, 0));
  EXPECT_THAT(lanes, ElementsAre(13, 2, 0));
}

TEST(SlideSparseRows, LiftedTimesSlidIsTheDenseProduct) {
  std::mt19937 generator(1);
  for (Sparsity pattern{4}; pattern.group_size <= kMaxGroupSize; pattern.group_size += 2) {
    for (const size_t columns : {1, 2, 3, 5, 7, 31, 32, 33, 63, 64, 65, 127, 130, 577, 2560}) {
      SCOPED_TRACE(pattern.name() + " of " + std::to_string(columns));
      Row dense = random_sparse_row(pattern, columns, generator);
      const Row token = random_row(columns, generator);
      const size_t width = pattern.slid_columns(columns);
      Row slid(width, 99);
      Row lifted(width, 99);
      ASSERT_EQ(count_sparse_groups(pattern, DType::I8, bytes_of(dense)), pattern.groups(columns));
      ASSERT_TRUE(slide_row(pattern, DType::I8, bytes_of(dense), bytes_of(slid)));
      ASSERT_EQ(count_sparse_groups({4}, DType::I8, bytes_of(slid)), width / 4);
      lift<int8_t>(pattern, token, lifted);
      ASSERT_EQ(dot(slid, lifted), dot(dense, token));

      Row values(width / 2);
      Row lanes(width / 4);
      compress_row(DType::I8, bytes_of(slid), bytes_of(values), bytes_of(lanes));
      ASSERT_EQ(two_of_four_dot(values, bytes_of(lanes), lifted), dot(dense, token));

      Row expanded(width, 99);
      Row restored(columns, 99);
      ASSERT_TRUE(expand_row(DType::I8, bytes_of(values), bytes_of(lanes), bytes_of(expanded)));
      ASSERT_TRUE(unslide_row(pattern, DType::I8, bytes_of(expanded), bytes_of(restored)));
      ASSERT_EQ(restored, dense);
    }
  }
}

TEST(SlideSparseRows, NoWeightIsDroppedOrDoubledInSilence) {
  Row seven = {1, 2, 3, 0, 4, 5, 6, 7};
  Row slid(12);
  EXPECT_FALSE(slide_row({8}, DType::I8, bytes_of(seven), bytes_of(slid)));

  Row dense(7);
  Row twice = {0, 0, 1, 0, 2, 0, 0, 0, 0, 0, 0, 0};
  Row past_the_end = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
  EXPECT_FALSE(unslide_row({8}, DType::I8, bytes_of(twice), bytes_of(dense)));
  EXPECT_FALSE(unslide_row({8}, DType::I8, bytes_of(past_the_end), bytes_of(dense)));

  Row values = {1, 2};
  Row one_lane = {0b0101};
  EXPECT_FALSE(expand_row(DType::I8, bytes_of(values), bytes_of(one_lane), bytes_of(dense).first(4)));
}

TEST(SlideSparseRows, NegativeZeroIsZero) {
  std::vector<uint8_t> codes = {0x80, 0x38, 0x80, 0xB8};
  std::vector<uint8_t> slid(4);
  ASSERT_TRUE(slide_row({4}, DType::F8_E4M3, bytes_of(codes), bytes_of(slid)));
  EXPECT_THAT(slid, ElementsAre(0, 0x38, 0, 0xB8));
  EXPECT_TRUE(magnitude_range(DType::F8_E4M3, bytes_of(codes)).is_ternary());
  EXPECT_EQ(count_sparse_groups({4}, DType::I8, bytes_of(codes)), 0);  // there it is -128
}

TEST(SlideSparseRows, TiesFallAsUpstreams) {
  EXPECT_THAT(two_smallest(std::vector(4, 1.0F)), ElementsAre(2, 3));
  EXPECT_THAT(two_smallest(std::vector(6, 1.0F)), ElementsAre(3, 5));
  EXPECT_THAT(two_smallest(std::vector(8, 1.0F)), ElementsAre(6, 5));
  EXPECT_THAT(two_smallest(std::vector(10, 1.0F)), ElementsAre(8, 6));
}

TEST(SlideSparseRows, ThePicksAreTheTwoSmallest) {
  std::mt19937 generator(2);
  for (size_t trial = 0; trial < 2000; ++trial) {
    std::vector<float> keys(4 + 2 * (trial % 31));
    for (float& key : keys) key = static_cast<float>(generator() % (2 + trial % 50));
    const auto [first, second] = two_smallest(keys);
    std::vector<float> sorted = keys;
    std::ranges::sort(sorted);
    ASSERT_NE(first, second);
    ASSERT_EQ(std::pair(keys[first], keys[second]), std::pair(sorted[0], sorted[1]));
  }
}

TEST(SlideSparseRows, ATernaryGroupLosesOnlyWhatItMust) {
  const std::vector<float> masters = {3, 0.5F, -0.6F, 2, 0.9F, -3, 0.8F, 2, 0.1F, -0.2F, 1, 1};
  std::vector<float> values = masters;
  std::vector<float> keys;
  keys.reserve(masters.size());
  for (const float master : masters) keys.push_back(std::abs(master));
  ternarize(values, 1);
  prune_ternary_row({4}, values, keys);
  EXPECT_THAT(values, ElementsAre(1, 0, 0, 1, 0, -1, 0, 1, 0, 0, 1, 1));
}

TEST(SlideSparseRows, Float8RoundsToTheNearestCodeWithTiesToEven) {
  for (const DType dtype : {DType::F8_E4M3, DType::F8_E5M2}) {
    std::vector<uint8_t> codes(256);
    std::iota(codes.begin(), codes.end(), 0);
    std::vector<float> values(256);
    widen_codes(dtype, bytes_of(codes).data(), values);
    const auto code_of = [&](float value) {
      std::byte code{};
      narrow_to_codes(dtype, {&value, 1}, &code);
      return std::to_integer<size_t>(code);
    };
    size_t code = 0;
    for (; std::isfinite(values[code + 1]); ++code) {
      const float middle = (values[code] + values[code + 1]) / 2;
      ASSERT_EQ(code_of(-values[code]), code + 128);
      ASSERT_EQ(code_of(middle), code + code % 2);
      ASSERT_EQ(code_of(std::nextafter(middle, 0.0F)), code);
    }
    EXPECT_EQ(values[code], largest_code(dtype));
    EXPECT_EQ(code_of(1e30F), code);
  }
}

TEST(SlideSparseRows, TheFiveBitFormGivesTheDenseFormsSums) {
  constexpr size_t kRows = 37;
  constexpr size_t kColumns = 96;
  std::mt19937 generator(3);
  std::vector<Row> rows(kRows);
  for (Row& row : rows) row = random_sparse_row({4}, kColumns, generator);
  const auto as_bytes = [&](size_t row, std::span<uint8_t> codes) {
    std::ranges::copy(rows[row], codes.begin());
  };
  const auto as_codes = [&](size_t row, std::span<uint8_t> codes) {
    as_bytes(row, codes);
    flip_top_bits(codes);
  };
  const std::vector<float> scales(kRows, 0.5F);

  for (const Isa isa : available_isas()) {
    Runtime runtime({.isa = isa});
    std::vector<IntegerMatrix> both;
    both.push_back(IntegerMatrix::two_of_four(kColumns, as_bytes, scales, scales, runtime));
    both.emplace_back(kColumns, int8_alphabet(), as_codes, scales, scales, runtime);
    EXPECT_EQ(both[0].panel_bytes() * 8, both[1].panel_bytes() * 5);
    const LinearPtr linear = integer_linear(std::move(both), fine_rounding(isa), runtime);
    for (size_t tokens = 1; tokens <= 12; ++tokens) {
      Matrix x(tokens, kColumns);
      Matrix y(tokens, 2 * kRows);
      for (float& value : x.values()) value = std::normal_distribution<float>()(generator);
      linear->apply(x, y);
      for (size_t token = 0; token < tokens; ++token) {
        ASSERT_TRUE(std::ranges::equal(y.row(token).first(kRows), y.row(token).last(kRows))) << tokens;
      }
    }
  }
}

}  // namespace
}  // namespace bitfold::slidesparse
