#include "model/head_screen.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <gmock/gmock.h>

#include "support/models.h"

namespace bitfold::test {
namespace {

constexpr size_t kTokens = 4700;
constexpr size_t kWidth = 70;

class Screen : public testing::TestWithParam<Isa> {
 protected:
  Tensor head() const {
    return {{"head", DType::F32, {kTokens, kWidth}}, nullptr, std::as_bytes(rows.values()).data()};
  }

  Matrix true_logits() {
    Matrix logits(hidden.rows(), kTokens);
    dense_logits(head(), hidden, logits, runtime);
    return logits;
  }

  /// Returns the share of all logits that were scored.
  double expect_best_logits(size_t best) {
    const Matrix expected = true_logits();
    Matrix screened(hidden.rows(), kTokens);
    HeadScreen(head(), runtime).best_logits(hidden, best, screened);
    size_t wrong = 0;
    for (size_t row = 0; row < hidden.rows(); ++row) {
      std::vector<float> largest(best);
      std::ranges::partial_sort_copy(expected.row(row), largest, std::greater{});
      for (size_t token = 0; token < kTokens; ++token) {
        const float logit = expected.row(row)[token];
        const bool passed_over = logit < largest.back() && screened.row(row)[token] == -INFINITY;
        wrong += passed_over || screened.row(row)[token] == logit ? 0 : 1;
      }
    }
    EXPECT_EQ(wrong, 0) << "of the best " << best;
    const auto passed_over = static_cast<double>(std::ranges::count(screened.values(), -INFINITY));
    return 1 - passed_over / static_cast<double>(screened.values().size());
  }

  Runtime runtime{{.threads = 3, .isa = GetParam()}};
  std::mt19937 random{2};
  Matrix rows = random_matrix(kTokens, kWidth, random);
  Matrix hidden = random_matrix(11, kWidth, random);
};

INSTANTIATE_TEST_SUITE_P(Each, Screen, testing::ValuesIn(available_isas()),
                         [](const auto& test) { return std::string(isa_name(test.param)); });

TEST_P(Screen, ScoresFewTokensOfAnOrdinaryHead) { EXPECT_LT(expect_best_logits(4), 0.02); }

TEST_P(Screen, TellsThousandsOfSimilarTokensApart) {
  const Matrix centres = random_matrix(4, kWidth, random);
  for (size_t i = 0; i < rows.values().size(); ++i) {
    rows.values()[i] = centres.values()[i % centres.values().size()] + 1e-3F * rows.values()[i];
  }
  expect_best_logits(1);
  expect_best_logits(4);
}

TEST_P(Screen, KeepsEveryTie) {
  for (size_t i = 2 * kWidth; i < rows.values().size(); ++i)
    rows.values()[i] = rows.values()[i % (2 * kWidth)];
  std::ranges::fill(hidden.row(0), 0);
  expect_best_logits(1);
}

TEST_P(Screen, NoLogitPassesItsCeiling) {
  for (size_t token = 0; token < kTokens; ++token) {
    rows.row(token)[0] += 1e4F;  // so that float32's own rounding counts
    rows.row(token)[1] = token % 97 == 0 ? 50 : 0;
  }
  std::ranges::fill(rows.row(5), 0);
  hidden.row(0)[3] = 1e4;
  for (float& value : hidden.row(1)) value *= 1e-20F;
  for (float& value : hidden.row(2)) value *= 1e20F;
  Matrix ceilings(hidden.rows(), kTokens);
  RoughHead(head(), runtime).ceilings(hidden, ceilings);
  EXPECT_TRUE(std::ranges::equal(true_logits().values(), ceilings.values(), std::less_equal{}));
}

// The bound is nearly met when a state lies along a token's error, which the axes' ceilings give away.
TEST_P(Screen, NorForAStateThatLiesAlongTheError) {
  RoughHead rough(head(), runtime);
  Matrix axes(2 * kWidth, kWidth);
  for (size_t i = 0; i < kWidth; ++i) {
    axes.row(i)[i] = 1;
    axes.row(kWidth + i)[i] = -1;
  }
  Matrix ceilings(axes.rows(), hidden.rows());
  rough.ceilings(axes, ceilings);
  for (size_t token = 0; token < hidden.rows(); ++token) {
    for (size_t i = 0; i < kWidth; ++i) {
      const float copy = (ceilings.row(i)[token] - ceilings.row(kWidth + i)[token]) / 2;
      hidden.row(token)[i] = rows.row(token)[i] - copy;
    }
  }
  const Matrix logits = true_logits();
  rough.ceilings(hidden, ceilings);
  float least_room = INFINITY;
  for (size_t token = 0; token < hidden.rows(); ++token) {
    const std::span<const float> error = hidden.row(token);
    const float miss = std::inner_product(error.begin(), error.end(), error.begin(), 0.0F);
    least_room = std::min(least_room, (ceilings.row(token)[token] - logits.row(token)[token]) / miss);
  }
  EXPECT_GE(least_room, 0);
  EXPECT_LT(least_room, 0.5);
}

}  // namespace
}  // namespace bitfold::test
