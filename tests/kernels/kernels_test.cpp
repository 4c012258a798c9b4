// Every kernel against a plain loop in double precision, on every instruction set, at awkward sizes.
#include <algorithm>
#include <cmath>
#include <numeric>

#include <gmock/gmock.h>

#include "backends/cpu/kernels/amx_kernels.h"
#include "backends/cpu/kernels/vector_kernels.h"
#include "backends/cpu/linear_algebra.h"
#include "backends/cpu/products/dense_linear.h"
#include "backends/cpu/products/grouped_linear.h"
#include "backends/cpu/products/integer_linear.h"
#include "backends/cpu/word_matrix.h"
#include "quantize/hessian.h"
#include "support/alphabets.h"
#include "support/errors.h"
#include "support/models.h"

namespace bitfold::test {
namespace {

class Kernels : public testing::TestWithParam<Isa> {
 protected:
  size_t up_to(size_t largest) { return 1 + random() % largest; }
  /// AMX rounds both sides of a batch to bfloat16.
  double or_on_amx(double tolerance, size_t tokens) const {
    return runtime.isa == Isa::Amx && tokens > kStreamingTokens ? 6e-3 : tolerance;
  }

  Runtime runtime{{.threads = 3, .isa = GetParam()}};
  std::mt19937 random{7};
};

INSTANTIATE_TEST_SUITE_P(Each, Kernels, testing::ValuesIn(available_isas()),
                         [](const auto& test) { return std::string(isa_name(test.param)); });

TEST(Isa, OneThatTheProcessorLacksIsRefusedWithWhatItNeeds) {
  const bool on_arm = vector_isa(default_isa()) == Isa::Neon;
  EXPECT_THAT([&] { require_isa(on_arm ? "avx512" : "neon"); },
              fails_with("cannot run it: it needs a", "use one of: portable"));
  for (const Isa isa : available_isas()) EXPECT_EQ(require_isa(isa_name(isa)), isa);
}

Matrix plain_product(ConstFloats x, ConstFloats weights, const std::vector<float>& bias = {}) {
  Matrix y(x.rows, weights.rows);
  for (size_t token = 0; token < x.rows; ++token) {
    for (size_t row = 0; row < weights.rows; ++row) {
      const float* a = x.row(token).data();
      const float* b = weights.row(row).data();
      double sum = bias.empty() ? 0 : bias[row];
      for (size_t k = 0; k < x.columns; ++k) sum += double{a[k]} * b[k];
      y.row(token)[row] = static_cast<float>(sum);
    }
  }
  return y;
}

/// Applies `linear` into the middle of poisoned memory, which must stay poisoned around it.
Matrix apply_guarded(const Linear& linear, ConstFloats x) {
  Matrix guarded(x.rows, linear.out_features() + 2);
  std::ranges::fill(guarded.values(), NAN);
  const Floats y = guarded.view().slice_columns(1, linear.out_features());
  linear.apply(x, y);
  for (size_t token = 0; token < x.rows; ++token) {
    EXPECT_TRUE(std::isnan(guarded.row(token).front()) && std::isnan(guarded.row(token).back()));
  }
  return transposed(transposed(y));
}

std::vector<float> values_of(const Matrix& matrix) {
  return {matrix.values().begin(), matrix.values().end()};
}

TEST_P(Kernels, WordsMultiplyRowsAndColumnsOfAnySize) {
  for (int trial = 0; trial < 8; ++trial) {
    const size_t depth = up_to(700);
    Matrix x = random_matrix(up_to(150), depth, random);
    const Matrix weights = random_matrix(up_to(150), depth, random);
    std::ranges::fill(x.row(0), trial % 2 == 0 ? 0 : 3);  // its dot with itself is the largest that can be
    const WordMatrix tokens = WordMatrix::of_columns(transposed(x), runtime);
    Matrix y(x.rows(), weights.rows());
    tokens.multiply(WordMatrix::of_rows(weights, runtime), y, y);
    EXPECT_LT(relative_l2(y, plain_product(x, weights)), 4e-4);
    Matrix gram(x.rows(), x.rows());
    tokens.add_gram(gram);
    mirror_upper(gram);
    EXPECT_LT(relative_l2(gram, plain_product(x, x)), 4e-4);
  }
}

TEST_P(Kernels, WordsKeepWhatIsNotFiniteInSight) {
  for (const float fault : {NAN, INFINITY}) {
    Matrix x = random_matrix(2, 300, random);
    x.row(1)[280] = fault;
    Matrix gram(2, 2);
    WordMatrix::of_rows(x, runtime).add_gram(gram);
    EXPECT_TRUE(std::isfinite(gram.row(0)[0]));
    EXPECT_FALSE(std::isfinite(gram.row(0)[1]));
  }
}

TEST_P(Kernels, DenseProductOfEachTypeFromUnalignedMemory) {
  for (int trial = 0; trial < 45; ++trial) {
    const DType dtype = std::array{DType::BF16, DType::F16, DType::F32}[trial % 3];
    Matrix weights = random_matrix(up_to(70), up_to(100), random);
    const std::vector<float> bias = values_of(random_matrix(1, weights.rows(), random));
    std::vector<std::byte> stored(1 + weights.values().size() * dtype_size(dtype));
    narrow(dtype, weights.values(), &stored[1]);
    widen(dtype, &stored[1], weights.values());

    Matrix x = random_matrix(1 + trial / 3 * (1 + trial / 30 * 4), weights.columns(), random);
    if (has_bfloat16(runtime.isa)) {
      for (float& value : x.values()) value = static_cast<float>(BFloat16::from(value));
    }
    const LinearPtr linear =
        dense_linear({{"w", dtype, {weights.rows(), weights.columns()}}, nullptr, &stored[1]}, bias, runtime);
    ASSERT_LT(relative_l2(apply_guarded(*linear, x), plain_product(x, weights, bias)), 1e-5)
        << "trial " << trial;
  }
}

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

TEST_P(Kernels, RowKernelsAtEveryTailLength) {
  const VectorKernels& kernels = vector_kernels(runtime.isa);
  for (size_t size = 1; size < 36; ++size) {
    std::vector<float> x = values_of(random_matrix(1, size, random));
    for (float& value : x) value = 20 * value - 40;
    const std::vector<float> other = values_of(random_matrix(1, size, random));
    const float largest = std::ranges::max(x);
    EXPECT_EQ(kernels.largest(x), largest);

    std::vector<float> normed(size);
    std::vector<float> powers(size);
    std::vector<float> gated = x;
    kernels.rms_norm(x, other.data(), 0, normed.data());
    kernels.activate(Activation::Silu, gated, other.data());
    std::vector<float> gelu(size);
    kernels.center(x, gelu.data());
    const std::vector<float> centered = gelu;
    kernels.activate(Activation::TanhGelu, gelu, nullptr);
    const double total = kernels.exponentials(x, largest, 0.5, powers.data());
    double squares = 0;
    double expected_total = 0;
    for (const double value : x) squares += value * value;
    for (size_t i = 0; i < size; ++i) {
      const double power = std::exp(0.5 * (x[i] - largest));
      expected_total += power;
      EXPECT_NEAR(powers[i], power, 4e-7 * power);
      EXPECT_NEAR(normed[i], x[i] * other[i] / std::sqrt(squares / static_cast<double>(size)), 1e-5);
      EXPECT_NEAR(gated[i], x[i] / (1 + std::exp(-double{x[i]})) * other[i], 1e-5);
      const double z = centered[i];
      EXPECT_NEAR(z, x[i] - std::reduce(x.begin(), x.end(), 0.0) / static_cast<double>(size), 1e-4);
      EXPECT_NEAR(gelu[i], z / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (z + 0.044715 * z * z * z))), 1e-4);
    }
    EXPECT_NEAR(total, expected_total, 1e-5);
  }
}

void plain_attention(std::span<const float> query, ConstFloats keys, ConstFloats values,
                     std::span<float> output) {
  Matrix weights = plain_product({query.data(), 1, query.size()}, keys);
  float total = 0;
  for (float& weight : weights.values()) {
    total += weight = std::exp(weight / std::sqrt(static_cast<float>(query.size())));
  }
  for (float& weight : weights.values()) weight /= total;
  std::ranges::copy(plain_product(weights, transposed(values)).values(), output.begin());
}

Matrix times(float factor, Matrix matrix) {
  for (float& value : matrix.values()) value *= factor;
  return matrix;
}

TEST_P(Kernels, AttentionAcrossPagesWindowsAndMagnitudes) {
  for (int trial = 0; trial < 30; ++trial) {
    const PageLayout layout{trial % 2 == 0 ? DType::F32 : DType::F16, up_to(70)};
    const size_t dim = layout.head_dim;
    const size_t heads = up_to(4);
    const size_t tokens = trial % 3 == 0 ? 1 : up_to(12);
    const size_t first = random() % 180;
    const size_t window = trial % 4 < 2 ? SIZE_MAX : up_to(90);

    // Far beyond the range of halves, on both sides. Values also differ from one position to the next.
    const auto magnitude = [&] { return std::array{1.0F, 3e9F, 3e-12F}[random() % 3]; };
    const float key_magnitude = magnitude();
    const Matrix keys = times(key_magnitude, random_matrix(first + tokens, dim, random));
    Matrix values = times(magnitude(), random_matrix(first + tokens, dim, random));
    for (float& value : values.row(values.rows() - 1)) value *= trial % 5 == 0 ? 1e12F : 1;
    std::vector<std::shared_ptr<std::byte>> pages(ceil_div(keys.rows(), kPagePositions));
    for (std::shared_ptr<std::byte>& page : pages) page = allocate(layout.bytes());
    const HeadCache cache{layout, pages.data(), 0};
    for (size_t i = 0; i < keys.rows(); ++i) {
      std::vector key(keys.row(i).begin(), keys.row(i).end());
      attention_kernels(runtime.isa).append(cache, i, key.data(), values.row(i).data());
    }

    const Matrix queries = times(1 / key_magnitude, random_matrix(tokens, heads * dim, random));
    Matrix outputs(tokens, heads * dim);
    std::vector<float> scratch(
        tokens * heads * attention_scratch_per_query(layout) + amx_attention_scratch(layout, tokens * heads),
        NAN);
    const AmxKernels* amx = amx_kernels(runtime.isa);
    (amx != nullptr ? amx->attend : attention_kernels(runtime.isa).attend)(
        {cache, queries, outputs, first, window, 1 / std::sqrt(static_cast<float>(dim))}, scratch.data());

    Matrix expected(tokens, heads * dim);
    for (size_t query = 0; query < tokens * heads; ++query) {
      const size_t end = first + query / heads + 1;
      const size_t seen = std::min(end, window);
      plain_attention(queries.values().subspan(query * dim, dim), keys.view().slice_rows(end - seen, seen),
                      values.view().slice_rows(end - seen, seen),
                      expected.values().subspan(query * dim, dim));
    }
    for (size_t token = 0; token < tokens; ++token) {
      ASSERT_LT(relative_l2(outputs.view().slice_rows(token, 1), expected.view().slice_rows(token, 1)),
                amx != nullptr               ? 1.5e-2
                : layout.dtype == DType::F32 ? 1e-5
                                             : 2e-3)
          << "trial " << trial;
    }
  }
}

Matrix hessian_of(ConstFloats x, Runtime& runtime) {
  Matrix hessian(x.columns, x.columns);
  add_gram(x, 1 / static_cast<float>(x.rows), hessian, runtime);
  mirror_upper(hessian);
  return hessian;
}

TEST_P(Kernels, InverseCholeskyWhitensAGramMatrix) {
  for (const size_t size : {1, 37, 128, 263}) {
    const Matrix x = random_matrix(600, size, random);
    const std::optional<Matrix> upper = inverse_cholesky(hessian_of(x, runtime), runtime);
    ASSERT_TRUE(upper);
    Matrix identity(size, size);
    for (size_t i = 0; i < size; ++i) {
      identity.row(i)[i] = 1;
      ASSERT_EQ(std::ranges::count(upper->row(i).first(i), 0), i);
    }
    EXPECT_LT(relative_l2(hessian_of(plain_product(x, *upper), runtime), identity), 1e-5) << size;
  }
}

TEST_P(Kernels, ASingularHessianRaisesTheDampingAndSaysSo) {
  using testing::ElementsAre;
  using testing::HasSubstr;
  Matrix x = random_matrix(100, 20, random);
  EXPECT_THAT(factor_hessian(hessian_of(x, runtime), 100, 0.01F, runtime).notes, testing::IsEmpty());
  EXPECT_THAT(factor_hessian(hessian_of(x.view().slice_rows(0, 5), runtime), 5, 0.01F, runtime).notes,
              ElementsAre(HasSubstr("raised to 10%")));

  Matrix indefinite = hessian_of(x, runtime);
  indefinite.row(0)[1] = indefinite.row(1)[0] = 1.6F;
  EXPECT_THAT(factor_hessian(indefinite, 100, 0.01F, runtime).notes,
              ElementsAre(HasSubstr("raised to 100%")));

  for (size_t token = 0; token < x.rows(); ++token) x.row(token)[3] = 0;
  EXPECT_THAT(factor_hessian(hessian_of(x, runtime), 100, 0, runtime).notes,
              ElementsAre(HasSubstr("always zero")));
}

}  // namespace
}  // namespace bitfold::test
