// Reading and running VPTQ, on modules whose tensors these tests draw at random and pack bit by bit.
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "formats/registry.h"
#include "formats/vptq/layout.h"
#include "support/errors.h"
#include "support/products.h"
#include "support/random_vptq.h"
#include "support/temp_folder.h"
#include "weights/bit_fields.h"

namespace bitfold::vptq {
namespace {

using test::fails_with;

Matrix decoded(const Reader& reader) { return test::decoded(reader, reader.description().modules.at(0)); }

double relative_distance(std::span<const float> actual, std::span<const float> expected) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

void expect_tuned_matches_exact(const Reader& reader, Isa isa) {
  const CompressedModule& module = reader.description().modules.at(0);
  std::vector<float> bias(module.out_features());
  std::iota(bias.begin(), bias.end(), -3.0F);
  const std::array matrix = {test::runnable(reader, module, bias)};
  Runtime runtime({.threads = 3, .isa = isa});
  Runtime exact_runtime({.exact = true});
  const LinearPtr tuned = make_linear(matrix, runtime);
  const LinearPtr exact = make_linear(matrix, exact_runtime);
  std::mt19937 random(1);
  for (const size_t tokens : {1, 2, 13}) {
    Matrix x(tokens, module.in_features());
    for (float& value : x.values()) value = std::normal_distribution<float>()(random);
    Matrix actual(tokens, module.out_features());
    Matrix expected(tokens, module.out_features());
    std::ranges::fill(actual.values(), NAN);
    tuned->apply(x, actual);
    exact->apply(x, expected);
    // A batch is multiplied in 16-bit integers, and a few values can happen to lie on a grid of bytes.
    const bool rounds = tokens > 8 || module.scheme == "v1-k2-1";
    EXPECT_LT(relative_distance(actual.values(), expected.values()), rounds ? 1e-3 : 1e-5)
        << tokens << " tokens";
  }
}

TEST(Vptq, PacksFieldsAsUpstreamDoes) {
  std::array<uint32_t, 2> words{};
  write_field(words.data(), 0, 28, 0xABC8001);
  write_field(words.data(), 1, 28, 0x0051234);
  EXPECT_THAT(words, testing::ElementsAre(0x4ABC8001, 0x00005123));
  EXPECT_EQ(read_field(words.data(), 1, 28), 0x0051234);
}

TEST(Vptq, DecodesAndMultipliesEveryLayout) {
  for (size_t i = 0; i < kLayouts.size(); ++i) {
    SCOPED_TRACE(kLayouts[i].scheme());
    RandomModule module(kLayouts[i], std::array{DType::BF16, DType::F32, DType::F16}[i % 3]);
    const auto reader = module.open();
    EXPECT_EQ(relative_distance(decoded(*reader).values(), module.weights.values()), 0);
    for (const Isa isa : available_isas()) expect_tuned_matches_exact(*reader, isa);
  }
}

TEST(Vptq, ReadsEveryFormOfConfig) {
  RandomModule module(kLayouts[2]);
  const std::string entry = entry_text(kLayouts[2]);
  for (const std::string& config : {fmt::format(R"({{"quant_config": {{"block.proj": {}}}}})", entry),
                                    config_text(entry, "shared_layer_config", "proj"),
                                    fmt::format(R"({{"text_config": {}}})", config_text(entry))}) {
    module.config = config;
    const auto reader = module.open();
    EXPECT_EQ(relative_distance(decoded(*reader).values(), module.weights.values()), 0) << config;
    EXPECT_EQ(describe_manifest(reader->manifest()).bits_per_weight(),
              reader->description().bits_per_weight());
  }
}

TEST(Vptq, RefusesAConfigThatIsWrong) {
  const std::vector<std::array<std::string, 3>> edits = {
      {"[64, 256]", "[64, 200]", "power of two"},
      {"[64, 256]", "[64, 131072]", "from 1 to 65536"},
      {"[5, 12]", "[5, 0]", "vector_lens"},
      {"[5, 12]", "[12]", "two numbers"},
      {"[5, 12]", "[-1, 12]", "no codebook"},
      {"[-1, 32]", "[4, 32]", "gives the outliers a residual"},
      {"[-1, 32]", "[-1, 16]", "res_centroids.weight has shape"},
      {"[-1, 32]", "[-1, -1]", "indices has shape"},
      {R"("group_size": 19)", R"("group_size": 20)", "group_num * group_size"},
      {R"("group_num": 3)", R"("group_num": 0)", "group_num"},
      {R"("out_features": 101)", R"("out_features": 4611686018427387904)", "out_features"},
      {R"("norm_dim": 0)", R"("norm_dim": 2)", "0 or 1"},
      {R"("norm_dim": 0)", R"("vector_quant_dim": "in")", "only axis"},
      {R"("norm_dim": 0)", R"("bias": true)", "block.proj.bias is missing"},
      {R"("enable_perm": true)", R"("enable_perm": false)", "perm is switched off"},
      {"block.proj", "block.other", "no entry for its module"},
  };
  RandomModule module(kLayouts[6]);
  const std::string sound = module.config;
  for (const auto& [from, to, cause] : edits) {
    module.config = std::string(sound).replace(sound.find(from), from.size(), to);
    EXPECT_THAT([&] { module.open(); }, fails_with(cause)) << to;
  }
}

TEST(Vptq, RefusesValuesOutOfRange) {
  struct Damage {
    size_t layout;
    std::string suffix;
    uint16_t first_element;
    std::string cause;
  };
  for (const Damage& damage : std::vector<Damage>{{7, kIndicesSuffix, 256, "largest allowed is 255"},
                                                  {7, kResidualIndicesSuffix, 8, "largest allowed is 7"},
                                                  {6, kOutlierIndicesSuffix, 0xFFFF, "holds 65535"},
                                                  {6, kPermutationSuffix, 64, "largest allowed is 63"},
                                                  {7, kPermutationSuffix, 38, "largest allowed is 37"},
                                                  {6, kCentroidsSuffix, 0x7FC0, "NaN"},
                                                  {6, kScalesSuffix, 0x7F80, "infinity"}}) {
    RandomModule module(kLayouts[damage.layout]);
    std::memcpy(module.bytes[damage.suffix].data(), &damage.first_element, 2);
    const auto reader = module.open();
    const CompressedModule& compressed = reader->description().modules.at(0);
    Runtime runtime;
    const auto refused = fails_with("model.safetensors", damage.suffix, damage.cause);
    EXPECT_THAT([&] { make_linear(std::array{test::runnable(*reader, compressed)}, runtime); }, refused);
    EXPECT_THAT([&] { decoded(*reader); }, refused);
  }
}

TEST(Vptq, RefusesAPermutationThatRepeatsAColumn) {
  RandomModule module(kLayouts[3]);
  std::ranges::fill(module.bytes[kPermutationSuffix], std::byte{0});
  EXPECT_THAT([&] { decoded(*module.open()); }, fails_with("names column 0 twice"));
}

}  // namespace
}  // namespace bitfold::vptq
