#include "quantize/tuning.h"

#include <gtest/gtest.h>

#include "backends/cpu/linear_algebra.h"
#include "quantize/block_grid.h"
#include "quantize/hessian.h"
#include "quantize/streams.h"
#include "support/random_matrices.h"

namespace bitfold::test {
namespace {

class Tuning : public testing::Test {
 protected:
  static constexpr size_t kColumns = 128;

  /// Of inputs that are mixed by `mixing`.
  Matrix hessian_of(const Matrix& mixing) {
    Matrix gram(kColumns, kColumns);
    add_gram(mixing, 1, gram, runtime);
    mirror_upper(gram);
    return gram;
  }

  Matrix errors_with(Matrix held_out) {
    const InputStatistics statistics{
        .tokens = 9999, .hessian = copy_of(hessian.view()), .held_out_hessian = std::move(held_out)};
    const auto read = [&](size_t row, std::span<std::byte> target) {
      std::ranges::copy(std::as_bytes(weights.row(row)), target.begin());
    };
    Matrix errors(weights.rows(), kColumns);
    round_to_blocks(
        {.rows = weights.rows(), .input = {kColumns}, .terms = {{kColumns, FloatTerm{DType::F32, read}}}},
        {.layout = {.levels = kConsecutiveLevels<3>, .group_columns = 32, .block_columns = 32}},
        {.statistics = &statistics, .rounded = errors}, runtime, {});
    add_rows(weights, -1, errors);
    return errors;
  }

  Runtime runtime{{.threads = 1}};
  std::mt19937 random{5};
  Matrix weights = random_matrix(48, kColumns, random);
  Matrix hessian = hessian_of(random_matrix(160, kColumns, random));
};

TEST_F(Tuning, LowersTheLoss) {
  EXPECT_LT(output_energy(errors_with(copy_of(hessian.view())), hessian, runtime),
            0.97 * output_energy(errors_with({}), hessian, runtime));
}

TEST_F(Tuning, IsDroppedUnlessHeldOutTextGains) {
  // On inputs at right angles to a row's errors, it loses nothing until it is changed.
  weights = random_matrix(1, kColumns, random);
  const Matrix errors = errors_with({});
  Matrix inputs(kColumns - 1, kColumns);
  for (size_t i = 0; i < inputs.rows(); ++i) {
    inputs.row(i)[i] = errors.row(0)[i + 1];
    inputs.row(i)[i + 1] = -errors.row(0)[i];
  }
  EXPECT_TRUE(std::ranges::equal(errors_with(hessian_of(inputs)).values(), errors.values()));
}

}  // namespace
}  // namespace bitfold::test
