#include "backends/cpu/products/integer_linear.h"
#include "kernels/fixture.h"
#include "support/alphabets.h"

namespace bitfold::test {
namespace {

/// For inputs that are whole numbers already.
class NoRounding final : public InputRounding {
 public:
  explicit NoRounding(int limit) : limit_(limit) {}
  int largest_code() const override { return limit_; }
  float round(std::span<const float> token, std::span<int16_t> codes) const override {
    std::ranges::transform(token, codes.begin(), [](float value) { return static_cast<int16_t>(value); });
    return 1;
  }

 private:
  int limit_;
};

/// Appends random rows over `alphabet` to `matrices`, and their values to `dense`. Row 0 is all the largest.
void add_random_rows(const Alphabet& alphabet, Floats dense, std::vector<IntegerMatrix>& matrices,
                     std::mt19937& random, Runtime& runtime) {
  std::vector<uint8_t> codes(dense.rows * dense.columns);
  for (size_t i = 0; i < codes.size(); ++i) {
    codes[i] = static_cast<uint8_t>(i < dense.columns ? alphabet.size() - 1 : random() % alphabet.size());
    dense.data[i] = 0.5F * static_cast<float>(alphabet[codes[i]]);
  }
  const auto read_row = [&](size_t row, std::span<uint8_t> out) {
    std::copy_n(&codes[row * out.size()], out.size(), out.begin());
  };
  matrices.emplace_back(dense.columns, alphabet, read_row, std::vector(dense.rows, 0.5F),
                        std::vector<float>{}, runtime);
}

TEST_P(Kernels, IntegerProductIsExactForEveryCodingAndDot) {
  const auto every_nth = [](size_t step) {
    Alphabet alphabet;
    for (size_t code = 0; code < 256; code += step) alphabet.push_back(int8_alphabet()[code]);
    return alphabet;
  };
  const std::vector<Alphabet> alphabets = {
      int8_alphabet(),
      every_nth(3),
      every_nth(4),
      every_nth(16),
      {-1, 0, 1},
      {-2, -1, 0, 1},
      {-90, -27, 27, 90},
      {-78, -40, -9, 0, 9, 40, 78},
      {-120, -99, -80, -60, -45, -30, -20, -9, -2, 2, 9, 20, 30, 45, 60, 80, 99, 120}};
  for (const Alphabet& alphabet : alphabets) {
    for (const int limit : {7, 64, 104, 127, 300}) {
      for (const size_t tokens : {1, 2, 3, 4, 5, 7, 14, 37}) {
        const size_t first_rows = up_to(20);
        Matrix weights(first_rows + up_to(20), up_to(300));
        std::vector<IntegerMatrix> matrices;
        add_random_rows(alphabet, weights.view().slice_rows(0, first_rows), matrices, random, runtime);
        add_random_rows({-1, 0, 1}, weights.view().slice_rows(first_rows, weights.rows() - first_rows),
                        matrices, random, runtime);
        Matrix x(tokens, weights.columns());
        for (float& value : x.values()) {
          value = static_cast<float>(static_cast<int>(random() % (2 * limit + 1)) - limit);
        }
        std::ranges::fill(x.row(0), static_cast<float>(limit));  // with row 0, the worst case for saturation

        const LinearPtr linear =
            integer_linear(std::move(matrices), std::make_unique<NoRounding>(limit), runtime);
        ASSERT_EQ(relative_l2(apply_guarded(*linear, x), plain_product(x, weights)), 0)
            << alphabet.size() << " letters, limit " << limit << ", " << tokens << " tokens";
      }
    }
  }
}

TEST_P(Kernels, SixOfEightIsExactForEveryPatternInSevenBits) {
  for (const int limit : {127, 300}) {
    for (const size_t tokens : {1, 5, 11}) {
      Matrix weights(up_to(40), 200 + up_to(100));
      for (size_t row = 0; row < weights.rows(); ++row) {
        const std::span<float> values = weights.row(row);
        for (float& value : values) value = static_cast<float>(random() % 256) - 128;
        for (size_t first = 0; first < values.size(); first += 8) {
          std::array<size_t, 8> places{0, 1, 2, 3, 4, 5, 6, 7};
          std::ranges::shuffle(places, random);
          for (const size_t place : std::span(places).first(random() % 4 == 0 ? 1 + up_to(7) : 2)) {
            if (first + place < values.size()) values[first + place] = 0;
          }
        }
      }
      const auto read_row = [&](size_t row, std::span<uint8_t> codes) {
        std::ranges::transform(weights.row(row), codes.begin(),
                               [](float value) { return static_cast<uint8_t>(value + 128); });
      };
      std::vector<IntegerMatrix> matrices;
      const IntegerMatrix& matrix = matrices.emplace_back(
          weights.columns(), int8_alphabet(), read_row, std::vector(weights.rows(), 1.0F),
          std::vector<float>{}, runtime, /*six_of_eight=*/true);
      EXPECT_EQ(matrix.panel_bytes(), kPanelRows * matrix.padded_columns() * 7 / 8);
      Matrix x(tokens, weights.columns());
      for (float& value : x.values())
        value = static_cast<float>(static_cast<int>(random() % (2 * limit + 1)) - limit);
      const LinearPtr linear =
          integer_linear(std::move(matrices), std::make_unique<NoRounding>(limit), runtime);
      ASSERT_EQ(relative_l2(apply_guarded(*linear, x), plain_product(x, weights)), 0)
          << limit << ", " << tokens << " tokens";
    }
  }
}

TEST_P(Kernels, CodesAreHeldAtTheirOwnWidth) {
  for (const size_t bits : {2, 3, 4, 5, 6, 8}) {
    Alphabet alphabet = int8_alphabet();
    alphabet.resize(size_t{1} << bits);
    const IntegerMatrix matrix(64, alphabet, [](size_t, std::span<uint8_t>) {}, {1}, {}, runtime);
    EXPECT_EQ(matrix.panel_bytes(), kPanelRows * 64 * bits / 8);
  }
}

TEST_P(Kernels, FineRoundingSurvivesOutliersWideRowsAndZeros) {
  Matrix weights(3, 20000);
  std::vector<IntegerMatrix> matrices;
  add_random_rows(int8_alphabet(), weights, matrices, random, runtime);
  const LinearPtr linear = integer_linear(std::move(matrices), fine_rounding(runtime.isa), runtime);
  Matrix x = random_matrix(3, weights.columns(), random);
  std::ranges::fill(x.row(0), 1);  // would overflow 32 bits at full scale
  x.row(1)[5] = 3000;
  std::ranges::fill(x.row(2), 0);
  const Matrix y = apply_guarded(*linear, x);
  const Matrix expected = plain_product(x, weights);
  for (size_t token = 0; token < 3; ++token) {
    EXPECT_LT(relative_l2(y.view().slice_rows(token, 1), expected.view().slice_rows(token, 1)), 2e-3);
  }
}

}  // namespace
}  // namespace bitfold::test
