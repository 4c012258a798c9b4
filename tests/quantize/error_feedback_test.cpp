#include "quantize/error_feedback.h"

#include <cmath>
#include <set>

#include <gmock/gmock.h>

#include "backends/cpu/linear_algebra.h"
#include "quantize/hessian.h"
#include "support/models.h"

namespace bitfold::test {
namespace {

/// Whole numbers, whatever the cell. It records the points.
class IntegerGrid final : public Grid {
 public:
  IntegerGrid(size_t rows, size_t columns) : points(rows, columns) {}

  std::unique_ptr<Strip> fit(size_t first_row, ConstFloats rows, std::span<const float> /*costs*/) override {
    return std::make_unique<IntegerStrip>(points.view().slice_rows(first_row, rows.rows));
  }

  Matrix points;

 private:
  struct IntegerStrip final : Strip {
    explicit IntegerStrip(Floats rows) : kept(rows), points(rows.rows, rows.columns) {}

    void round(size_t /*trial*/, const Cell& cell, Floats values) override {
      for (size_t i = 0; i < cell.columns; ++i) {
        for (size_t row = 0; row < kept.rows; ++row) {
          values.row(i)[row] -= points.row(row)[cell.first_column + i] = std::round(values.row(i)[row]);
        }
      }
    }

    void keep(size_t /*trial*/, size_t row) override {
      std::ranges::copy(points.row(row), kept.row(row).begin());
    }

    Floats kept;
    Matrix points;
  };
};

class Sweep : public testing::TestWithParam<size_t> {
 protected:
  static constexpr size_t kRows = 101;
  static constexpr size_t kColumns = 70;

  Sweep() {
    // Inputs that lie near a subspace leave room to make up for errors.
    Matrix inputs = random_matrix(400, kColumns, random);
    add_product(random_matrix(400, 20, random), random_matrix(20, kColumns, random), 2, inputs, runtime);
    add_gram(inputs, 1, hessian, runtime);
    mirror_upper(hessian);
  }

  double loss_of(const Matrix& points) {
    Matrix errors(kRows, kColumns);
    std::ranges::transform(points.values(), weights.values(), errors.values().begin(), std::minus{});
    return output_energy(errors, hessian, runtime);
  }

  std::mt19937 random{7};
  Runtime runtime{{.threads = 3}};
  Matrix weights = random_matrix(kRows, kColumns, random);
  Matrix hessian{kColumns, kColumns};
};

INSTANTIATE_TEST_SUITE_P(CellColumns, Sweep, testing::Values(1, 4, 6, 32));

TEST_P(Sweep, KeepsCellsWholeAndBeatsPlainRounding) {
  const ErrorFeedback feedback(hessian, 400, 0.01F, {.columns = GetParam()}, runtime);
  const std::vector<uint32_t>& order = feedback.order();
  EXPECT_EQ(std::set(order.begin(), order.end()).size(), kColumns);
  for (size_t position = 0; position < kColumns; ++position) {
    if (order[position] % GetParam() == 0) continue;
    EXPECT_EQ(order[position - 1], order[position] - 1);
  }

  IntegerGrid grid(kRows, kColumns);
  feedback.sweep(weights, grid);
  Matrix nearest(kRows, kColumns);
  std::ranges::transform(weights.values(), nearest.values().begin(),
                         [](float value) { return std::round(value); });
  EXPECT_LT(loss_of(grid.points), 0.7 * loss_of(nearest));

  Runtime one_thread({.threads = 1});
  IntegerGrid again(kRows, kColumns);
  ErrorFeedback(hessian, 400, 0.01F, {.columns = GetParam()}, one_thread).sweep(weights, again);
  EXPECT_EQ(relative_l2(again.points, grid.points), 0);
}

TEST_P(Sweep, SplittingGainsOnTheTextThatChooses) {
  IntegerGrid swept(kRows, kColumns);
  IntegerGrid split(kRows, kColumns);
  ErrorFeedback(hessian, 400, 0.04F, {.columns = GetParam()}, runtime).sweep(weights, swept);
  ErrorFeedback(hessian, 400, 0.04F, {.columns = GetParam()}, runtime, hessian).sweep(weights, split);
  EXPECT_LT(loss_of(split.points), loss_of(swept.points));
}

TEST(Damping, AFaintInputIsNotAskedToMakeUpForALoudOne) {
  // The last input is a thousandth of the first.
  Matrix hessian(3, 3);
  std::ranges::copy(std::array{1.0F, 0.0F, 1e-3F, 0.0F, 1.0F, 0.0F, 1e-3F, 0.0F, 1e-6F},
                    hessian.values().begin());
  Runtime runtime({.threads = 1});
  const Matrix upper =
      factor_with_relative_damping(hessian, 99, 0.01F, std::array{0U, 1U, 2U}, runtime).upper;
  EXPECT_LT(std::abs(upper.row(0)[2] / upper.row(0)[0]), 1);
}

TEST(Damping, MayBeHugeEvenWhereScarceTokensRaiseIt) {
  Matrix hessian(2, 2);
  std::ranges::fill(hessian.values(), 1.0F);
  Runtime runtime({.threads = 1});
  EXPECT_NEAR(factor_hessian(hessian, 1, 4000, runtime).upper.row(0)[0], 1 / 200.0F, 1e-6);
}

}  // namespace
}  // namespace bitfold::test
