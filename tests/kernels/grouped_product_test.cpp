#include <numeric>

#include "backends/cpu/products/grouped_linear.h"
#include "kernels/fixture.h"

namespace bitfold::test {
namespace {

/// Random weights with scales and shifts that the layout's type holds. Row 0 has the largest code throughout.
GroupedMatrix random_grouped(const GroupedMatrix::Layout& layout, Floats dense, std::vector<float> bias,
                             std::mt19937& random, Runtime& runtime) {
  const size_t groups = layout.columns / layout.group_columns;
  const size_t levels = size_t{1} << layout.bits;
  const DType dtype = layout.factor_type;
  Matrix factors = random_matrix(layout.rows, 2 * groups, random);
  std::vector<std::byte> stored(factors.values().size() * dtype_size(dtype));
  narrow(dtype, factors.values(), stored.data());
  widen(dtype, stored.data(), factors.values());
  std::vector<uint8_t> codes(layout.rows * layout.columns);
  for (size_t row = 0, i = 0; row < layout.rows; ++row) {
    for (size_t column = 0; column < layout.columns; ++column, ++i) {
      codes[i] = static_cast<uint8_t>(row == 0 ? levels - 1 : random() % levels);
      const float* scale = &factors.row(row)[column / layout.group_columns];
      dense.data[i] = *scale * static_cast<float>(codes[i]) - scale[groups];
    }
  }
  const auto read_row = [&](size_t row, const GroupedMatrix::Row& target) {
    std::copy_n(&codes[row * layout.columns], layout.columns, target.codes.begin());
    std::ranges::copy(factors.row(row).first(groups), target.scales.begin());
    std::ranges::copy(factors.row(row).last(groups), target.shifts.begin());
  };
  return {layout, read_row, std::move(bias), runtime};
}

TEST_P(Kernels, GroupedProductAtEveryWidthAndGroupSize) {
  std::vector<size_t> widths = {1, 2, 3, 4, 5, 6, 7, 8};
  for (size_t trial = 0; trial < 90; ++trial) {
    const size_t group = std::array<size_t, 5>{128, 96, 32, up_to(50), 128 + up_to(200)}[trial % 5];
    const DType dtype = std::array{DType::BF16, DType::F16, DType::F32}[random() % 3];
    const size_t rows = up_to(40);
    Matrix weights(2 * rows, group * up_to(3));
    const std::vector<float> bias = values_of(random_matrix(1, weights.rows(), random));
    std::vector<GroupedMatrix> matrices;
    for (const size_t first : {size_t{0}, rows}) {
      matrices.push_back(random_grouped(
          {rows, weights.columns(), group, widths[random() % widths.size()], dtype},
          weights.view().slice_rows(first, rows), {&bias[first], &bias[first] + rows}, random, runtime));
    }
    Matrix x = random_matrix(1 + trial / 5, weights.columns(), random);
    // Values that rounding leaves as they are: each block has a step of its own, and starts at 127 of them.
    float step = 0;
    for (size_t i = 0; i < x.values().size(); ++i) {
      const bool starts_block = i % group % kBlockColumns == 0;
      if (starts_block) step = x.values()[i] / 127;
      x.values()[i] = step * (starts_block ? 127 : static_cast<float>(random() % 255) - 127);
    }
    if (trial % 2 == 0) std::ranges::fill(x.row(0), -3);  // with row 0, the worst case for 16-bit sums

    const Matrix y = apply_guarded(*grouped_linear(std::move(matrices), runtime), x);
    ASSERT_LT(relative_l2(y, plain_product(x, weights, bias)), or_on_amx(1e-4, x.rows()))
        << "trial " << trial;
  }
}

GroupedMatrix constant_grouped(size_t zero_columns, size_t columns, Runtime& runtime) {
  const auto read_row = [&](size_t /*row*/, const GroupedMatrix::Row& target) {
    std::ranges::fill(target.codes.first(zero_columns), 0);
    std::ranges::fill(target.codes.subspan(zero_columns), 9);
    target.scales[0] = 1;
    target.shifts[0] = 0;
  };
  return {{1, columns, columns, 4}, read_row, {}, runtime};
}

TEST_P(Kernels, AnOutlierCoarsensNothingAndANanIsKept) {
  std::vector<GroupedMatrix> matrices;
  matrices.push_back(constant_grouped(6, 256, runtime));
  Matrix x(4, 256);
  std::ranges::fill(x.row(0), 1);
  x.row(0)[5] = 1e4;
  x.row(2)[200] = NAN;
  x.row(3)[200] = INFINITY;
  const Matrix y = apply_guarded(*grouped_linear(std::move(matrices), runtime), x);
  EXPECT_NEAR(y.row(0)[0], 250 * 9, 0.01);
  EXPECT_EQ(y.row(1)[0], 0);
  EXPECT_TRUE(std::isnan(y.row(2)[0]));
  EXPECT_FALSE(std::isfinite(y.row(3)[0]));
}

TEST_P(Kernels, GroupedProductTakesOutliersExactlyInAnyColumn) {
  std::vector<size_t> widths = {1, 2, 3, 4, 5, 6, 7, 8};
  for (size_t trial = 0; trial < 60; ++trial) {
    const size_t group = std::array<size_t, 4>{128, 96, 32, 20 + up_to(50)}[trial % 4];
    Matrix weights(up_to(70), group * (3 + up_to(3)));
    std::vector<GroupedMatrix> matrices;
    matrices.push_back(
        random_grouped({weights.rows(), weights.columns(), group, widths[random() % widths.size()]}, weights,
                       {}, random, runtime));
    // Rounding leaves signs as they are, unless an outlier stays among them.
    Matrix x = random_matrix(1 + trial / 3, weights.columns(), random);
    for (float& value : x.values()) value = std::copysign(1.0F, value);
    for (size_t i = 0; i < 3 * x.rows(); ++i) {
      x.values()[random() % x.values().size()] =
          (i % 2 == 0 ? 100.0F : -150.0F) + 0.37F * static_cast<float>(i);
    }
    const Matrix y = apply_guarded(*grouped_linear(std::move(matrices), runtime), x);
    ASSERT_LT(relative_l2(y, plain_product(x, weights)), or_on_amx(1e-5, x.rows())) << "trial " << trial;
  }
}

TEST_P(Kernels, OfTooManyOutliersTheLargestAreKept) {
  Matrix x(1, 1024);
  std::ranges::fill(x.values(), 1);
  for (size_t i = 0; i < x.columns(); i += 10) x.values()[i] = 100;
  x.values()[1001] = 3001;
  const std::vector<float> rounded = as_rounded(x.values(), runtime.isa);
  EXPECT_EQ(rounded[1001], 3001);
  EXPECT_THAT(rounded, testing::Pointwise(testing::FloatNear(100.0F / 254), values_of(x)));

  std::vector<GroupedMatrix> matrices;
  matrices.push_back(constant_grouped(0, x.columns(), runtime));
  EXPECT_NEAR(apply_guarded(*grouped_linear(std::move(matrices), runtime), x).row(0)[0],
              9 * std::reduce(rounded.begin(), rounded.end(), 0.0), 0.1);
}

}  // namespace
}  // namespace bitfold::test
