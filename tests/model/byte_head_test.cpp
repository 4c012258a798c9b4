#include "model/byte_head.h"

#include <cmath>

#include "backends/cpu/products/dense_linear.h"
#include "jobs/stored_weights.h"
#include "model/decoder.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

class ByteHead : public testing::Test {
 protected:
  fs::path compressed(const std::string& model_type, bool tied) {
    ModelShape shape = tiny_shape(model_type);
    shape.tied = tied;
    const fs::path output = folder / (model_type + (tied ? "-tied" : ""));
    write_tiny_model(output.string() + "-dense", shape);
    compress_to(output.string() + "-dense", output, "slidesparse:2:2");
    return output;
  }

  static Matrix logits_of(const fs::path& model, const RuntimeOptions& options) {
    Runtime runtime(options);
    const Decoder decoder(StoredWeights(model, runtime));
    std::mt19937 random(1);
    Matrix logits(3, decoder.vocabulary_size());
    decoder.head().apply(random_matrix(logits.rows(), tiny_shape().hidden, random), logits);
    return logits;
  }

  static double head_error(const fs::path& model, const RuntimeOptions& options = {}) {
    return relative_l2(logits_of(model, options), logits_of(model, {.exact = true}));
  }

  const TempFolder folder;
};

TEST_F(ByteHead, OnlyATiedHeadOfBitNetIsRoundedAndOnlyALittle) {
  const fs::path bitnet = compressed("bitnet", true);
  EXPECT_GT(head_error(bitnet), 1e-3);
  EXPECT_LT(head_error(bitnet), 0.015);
  EXPECT_LT(head_error(bitnet, {.activation_bits = 16}), 1e-5);
  EXPECT_LT(head_error(compressed("bitnet", false)), 1e-5);
  EXPECT_LT(head_error(compressed("llama", true)), 1e-5);
}

TEST_F(ByteHead, FaintLoudAndEmptyColumnsCoarsenNothing) {
  std::mt19937 random(2);
  const auto owner = std::make_shared<Matrix>(random_matrix(5000, 64, random));
  Matrix& weights = *owner;
  Matrix x = random_matrix(3, weights.columns(), random);
  for (const auto& [column, factor] : {std::pair{3, 1e-3F}, {20, 100.0F}, {41, 0.0F}}) {
    for (size_t row = 0; row < weights.rows(); ++row) weights.row(row)[column] *= factor;
    for (size_t token = 0; token < x.rows(); ++token) x.row(token)[column] /= factor + 1e-4F;
  }
  const Tensor head{{"head", DType::F32, {weights.rows(), weights.columns()}},
                    nullptr,
                    std::as_bytes(weights.values()).data(),
                    owner};
  Runtime runtime;
  Matrix logits(x.rows(), weights.rows());
  Matrix expected(x.rows(), weights.rows());
  byte_head(head, runtime)->apply(x, logits);
  dense_linear(head, {}, runtime)->apply(x, expected);
  EXPECT_LT(relative_l2(logits, expected), 0.01);
}

TEST_F(ByteHead, AValueThatNoByteCanStandForIsRefused) {
  const fs::path model = compressed("bitnet", true);
  overwrite_value(model, "model.embed_tokens.weight", 100, NAN);
  EXPECT_THAT([&] { logits_of(model, {}); }, fails_with("NaN"));
}

}  // namespace
}  // namespace bitfold::test
