// The float kernels: dense products, rows, attention and linear algebra.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/kernels/amx_kernels.h"
#include "backends/cpu/kernels/vector_kernels.h"
#include "backends/cpu/linear_algebra.h"
#include "backends/cpu/products/dense_linear.h"
#include "backends/cpu/word_matrix.h"
#include "kernels/fixture.h"
#include "quantize/hessian.h"
#include "support/errors.h"

namespace bitfold::test {
namespace {

INSTANTIATE_TEST_SUITE_P(Each, Kernels, testing::ValuesIn(available_isas()),
                         [](const auto& test) { return std::string(isa_name(test.param)); });

TEST(Isa, OneThatTheProcessorLacksIsRefusedWithWhatItNeeds) {
  const bool on_arm = vector_isa(default_isa()) == Isa::Neon;
  EXPECT_THAT([&] { require_isa(on_arm ? "avx512" : "neon"); },
              fails_with("cannot run it: it needs a", "use one of: portable"));
  for (const Isa isa : available_isas()) EXPECT_EQ(require_isa(isa_name(isa)), isa);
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
