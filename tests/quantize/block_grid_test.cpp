#include "quantize/block_grid.h"

#include <gtest/gtest.h>

#include "backends/cpu/linear_algebra.h"
#include "formats/gguf/block_codec.h"
#include "support/models.h"
#include "weights/decode.h"

namespace bitfold::test {
namespace {

constexpr size_t kColumns = 256;

std::vector<gguf::Type> written_types() {
  std::vector<gguf::Type> types;
  for (const gguf::TypeInfo& info : gguf::kTypes) {
    if (!info.dense && gguf::codec_of(info.type).pack != nullptr) types.push_back(info.type);
  }
  return types;
}

class BlockGrid : public testing::TestWithParam<gguf::Type> {
 protected:
  /// The weights that come back from the packed bytes.
  static Matrix rounded(const Matrix& weights, const InputStatistics* statistics = nullptr,
                        const RuntimeOptions& options = {}) {
    const gguf::BlockCodec& codec = gguf::codec_of(GetParam());
    const size_t row_bytes = gguf::info_of(GetParam()).row_bytes(kColumns);
    const auto read = [&](size_t row, std::span<std::byte> target) {
      std::ranges::copy(std::as_bytes(weights.row(row)), target.begin());
    };
    std::vector<std::byte> stored(weights.rows() * row_bytes);
    Runtime runtime(options);
    CodedMatrix matrix{
        .rows = weights.rows(), .input = {kColumns}, .terms = {{kColumns, FloatTerm{DType::F32, read}}}};
    round_to_blocks(matrix, codec.coding, {statistics}, runtime,
                    [&](size_t first, std::span<const BlockRow> rows) {
                      for (const BlockRow& row : rows) codec.pack(row, &stored[first++ * row_bytes]);
                    });
    matrix.terms = {{kColumns, BlockTerm{codec.coding.layout, [&](size_t row, BlockRow& target) {
                                           codec.unpack(&stored[row * row_bytes], target);
                                         }}}};
    return decode_all(matrix, runtime.pool);
  }

  std::mt19937 random{4};
};

INSTANTIATE_TEST_SUITE_P(Gguf, BlockGrid, testing::ValuesIn(written_types()),
                         [](const auto& test) { return std::string(gguf::info_of(test.param).name); });

TEST_P(BlockGrid, EveryInstructionSetGivesTheSameWeights) {
  const Matrix weights = random_matrix(19, kColumns, random);
  const Matrix expected = rounded(weights, nullptr, {.threads = 1});
  for (const Isa isa : available_isas())
    EXPECT_EQ(relative_l2(rounded(weights, nullptr, {.isa = isa}), expected), 0) << isa_name(isa);
}

TEST_P(BlockGrid, AwkwardRowsComeBackNear) {
  Matrix weights = random_matrix(6, kColumns, random);
  std::ranges::fill(weights.row(0), 0);
  std::ranges::fill(weights.row(1), -0.25F);
  for (float& weight : weights.row(2)) weight = 1 + weight / 16;
  for (float& weight : weights.row(3)) weight *= 1e-4F;
  for (float& weight : weights.row(4)) weight *= 300;
  std::ranges::fill(weights.row(5).first(40), 0);
  const Matrix result = rounded(weights);
  for (size_t row = 0; row < weights.rows(); ++row) {
    EXPECT_LT(relative_l2(result.view().slice_rows(row, 1), weights.view().slice_rows(row, 1)), 0.6) << row;
  }
}

TEST_P(BlockGrid, FeedbackLowersTheErrorOfOutputs) {
  // Inputs that lie near a few directions, as real ones do.
  constexpr size_t kTokens = 1024;
  Runtime runtime;
  Matrix inputs = random_matrix(kTokens, kColumns, random);
  add_product(random_matrix(kTokens, 16, random), random_matrix(16, kColumns, random), 1, inputs, runtime);
  InputStatistics statistics{.tokens = kTokens, .hessian = Matrix(kColumns, kColumns)};
  add_gram(inputs, 1.0F / kTokens, statistics.hessian, runtime);
  mirror_upper(statistics.hessian);

  const Matrix weights = random_matrix(11, kColumns, random);
  const auto outputs = [&](const Matrix& matrix) {
    Matrix result(kTokens, matrix.rows());
    add_product(inputs, transposed(matrix), 1, result, runtime);
    return result;
  };
  EXPECT_LT(relative_l2(outputs(rounded(weights, &statistics)), outputs(weights)),
            0.6 * relative_l2(outputs(rounded(weights)), outputs(weights)));
}

}  // namespace
}  // namespace bitfold::test
