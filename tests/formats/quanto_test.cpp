#include <cmath>

#include "formats/quanto/kernels.h"
#include "formats/registry.h"
#include "jobs/compress.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

using testing::ElementsAre;

float rounded_to(DType dtype, float value) {
  std::array<std::byte, 4> stored{};
  narrow(dtype, {&value, 1}, stored.data());
  widen(dtype, stored.data(), {&value, 1});
  return value;
}

TEST(Quanto, CodesFollowTheDefinitionOnEveryInstructionSet) {
  std::mt19937 random(11);
  bool saw_minus_128 = false;
  for (int trial = 0; trial < 3000; ++trial) {
    const DType dtype = std::array{DType::BF16, DType::F16, DType::F32}[trial % 3];
    Matrix row = random_matrix(1, 1 + random() % 40, random);
    const float size =
        std::ldexp(1.0F, 3 - static_cast<int>(random() % 30));  // down to where float16 scales vanish
    float peak = 0;
    for (float& weight : row.values()) {
      peak = std::max(peak, std::abs(weight = rounded_to(dtype, weight * size)));
    }

    const float scale = rounded_to(dtype, peak / 127);
    std::vector<int8_t> expected;
    for (const float weight : row.values()) {
      expected.push_back(static_cast<int8_t>(
          weight == 0 ? 0 : std::clamp(std::nearbyint(rounded_to(dtype, weight / scale)), -128.0F, 127.0F)));
      saw_minus_128 |= expected.back() == -128;
    }
    for (const Isa isa : available_isas()) {
      std::vector<int8_t> codes(expected.size());
      ASSERT_EQ(quanto_kernels(isa).quantize_int8(row.values(), dtype, codes.data()), scale);
      ASSERT_EQ(codes, expected);
    }
  }
  EXPECT_TRUE(saw_minus_128);
}

class QuantoTest : public testing::Test {
 protected:
  QuantoTest() {
    shape.layers = 1;
    shape.tied = true;
    write_tiny_model(source, shape);
  }

  std::vector<std::string> compress_with(const Recipe& recipe) {
    std::vector<std::string> leaves;
    const CompressResult result =
        compress({source, {output, true}, &format_named("quanto"), recipe}, runtime, Reporter::silent());
    leaves.reserve(result.summary.compressed.modules.size());
    for (const CompressedModule& module : result.summary.compressed.modules) {
      leaves.push_back(module.name.substr(module.name.rfind('.') + 1));
    }
    return leaves;
  }

  ModelShape shape = tiny_shape();
  const TempFolder folder;
  const fs::path source = folder / "source";
  const fs::path output = folder / "output";
  Runtime runtime;
};

TEST_F(QuantoTest, PatternsNarrowAndOverrule) {
  EXPECT_THAT(compress_with({.include = {"model.*"}, .exclude = {"*.mlp.*", "*.[kv]_proj"}}),
              ElementsAre("q_proj", "o_proj"));
  EXPECT_THAT(compress_with({.include = {"*.embed_tokens", "*.up_proj"}}),
              ElementsAre("embed_tokens", "up_proj"));
  EXPECT_THAT([&] { compress_with({.exclude = {"mlp"}}); }, fails_with("--exclude 'mlp' matches none"));
  EXPECT_THAT([&] { compress_with({.exclude = {"*"}}); }, fails_with("none of its modules would be"));
}

TEST_F(QuantoTest, AQuantizedHeadIsUntiedAndAPartlyDenseGroupRuns) {
  EXPECT_EQ(compress_with({.options = {{"--quantize-head", ""}}, .exclude = {"*.k_proj"}}).back(), "lm_head");
  EXPECT_FALSE(Checkpoint(output).config()->at("tie_word_embeddings").boolean());
  const std::vector<Token> tokens = random_tokens(12);
  EXPECT_LT(relative_l2(run_model(output, tokens), run_model(source, tokens)), 0.03);
  EXPECT_EQ(compress_with({.like = read_manifest(output)}).back(), "lm_head");
}

TEST_F(QuantoTest, OpensWithEitherMapOrNone) {
  compress_with({});
  for (const char* name : {"quanto_qmap.json", "quantization_map.json"}) {
    fs::remove(output / name);
    EXPECT_EQ(inspect(output).compressed.modules.size(), 7);
  }
  write_text(source / "quantization_map.json", R"({"some other tool": [1, 2]})");
  EXPECT_EQ(inspect(source).compressed.method, "dense");
}

TEST_F(QuantoTest, RefusesWhatItCannotDoByName) {
  EXPECT_THAT([&] { compress_with({.preset = "qint3"}); }, fails_with<UsageError>("qint3", "qint8"));
  compress_with({});
  EXPECT_THAT([&] { compress_to(output, folder / "twice", "quanto"); },
              fails_with("already compressed", "bitfold export"));
  write_text(output / "quanto_qmap.json",
             R"({"layers.0.mlp.up_proj": {"weights": "qint8", "activations": "none"}})");
  EXPECT_THAT([&] { inspect(output); }, fails_with("layers.0.mlp.up_proj.weight._data", "missing"));
}

}  // namespace
}  // namespace bitfold::test
