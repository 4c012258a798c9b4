#include <cmath>

#include "backends/cpu/products/dense_linear.h"
#include "backends/cpu/products/float8_linear.h"
#include "base/float8.h"
#include "base/round_to_dtype.h"
#include "formats/quanto/kernels.h"
#include "formats/registry.h"
#include "jobs/compress/compress.h"
#include "jobs/export.h"
#include "support/asked.h"
#include "support/edited_weights.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

using testing::ElementsAre;

TEST(Quanto, CodesFollowTheDefinitionOnEveryInstructionSet) {
  std::mt19937 random(11);
  bool saw_minus_128 = false;
  for (int trial = 0; trial < 12000; ++trial) {
    const DType dtype = std::array{DType::BF16, DType::F16, DType::F32}[trial % 3];
    Matrix row = random_matrix(1, 1 + random() % 40, random);
    const float size =
        std::ldexp(1.0F, 3 - static_cast<int>(random() % 30));  // down to where float16 scales vanish
    float peak = 0;
    for (float& weight : row.values()) {
      peak = std::max(peak, std::abs(weight = round_to_dtype(dtype, weight * size)));
    }

    const DType code_dtype = trial % 4 == 3 ? DType::I8 : kFloat8Types[trial % 4];
    const float largest = code_dtype == DType::I8 ? 127 : Float8::of(code_dtype).largest;
    const float scale = round_to_dtype(dtype, peak / largest);
    std::vector<uint8_t> expected;
    for (const float weight : row.values()) {
      const float quotient = weight == 0 ? weight : round_to_dtype(dtype, weight / scale);
      if (code_dtype == DType::I8) {
        expected.push_back(static_cast<int8_t>(std::clamp(std::nearbyint(quotient), -128.0F, largest)));
        saw_minus_128 |= expected.back() == 0x80;
      } else {
        expected.push_back(Float8::of(code_dtype).code(std::clamp(quotient, -largest, largest)));
      }
    }
    for (const Isa isa : available_isas()) {
      std::vector<uint8_t> codes(expected.size());
      ASSERT_EQ(quanto_kernels(isa).quantize_row(row.values(), dtype, code_dtype, codes.data()), scale);
      ASSERT_EQ(codes, expected);
    }
  }
  EXPECT_TRUE(saw_minus_128);
}

TEST(Quanto, AffineCodesFollowTheDefinitionOnEveryInstructionSet) {
  std::mt19937 random(12);
  for (int trial = 0; trial < 3000; ++trial) {
    const DType dtype = std::array{DType::BF16, DType::F16, DType::F32}[trial % 3];
    const auto rounded = [&](float value) { return round_to_dtype(dtype, value); };
    const float largest = trial % 2 == 0 ? 15 : 3;
    Matrix group = random_matrix(1, 1 + random() % 40, random);
    const auto offset = static_cast<float>(random() % 9) - 4;  // some groups have one sign only
    for (float& weight : group.values()) weight = rounded(weight + offset);

    const auto [low, high] = std::ranges::minmax(group.values());
    const float scale = rounded(rounded(high - low) / largest);
    std::vector<uint8_t> expected(group.columns());
    std::ranges::transform(group.values(), expected.begin(), [&, shift = -low](float weight) {
      return scale == 0 ? 0 : std::min(std::nearbyint(rounded(rounded(weight + shift) / scale)), largest);
    });
    for (const Isa isa : available_isas()) {
      const AffineGrid grid = quanto_kernels(isa).span_group(group.values(), dtype, largest);
      ASSERT_EQ(std::pair(grid.scale, grid.shift), std::pair(scale, -low));
      std::vector<uint8_t> codes(expected.size());
      quanto_kernels(isa).quantize_group(group.values(), grid, codes.data());
      ASSERT_EQ(codes, expected);
    }
  }
}

TEST(Quanto, Float8CodesSurviveDecodingUnlessTheyAreSpecial) {
  for (const auto& [dtype, expected] :
       {std::pair{DType::F8_E4M3, 2}, {DType::F8_E4M3FNUZ, 1}, {DType::F8_E5M2, 8}}) {
    int special = 0;
    for (int code = 0; code < 256; ++code) {
      if (all_finite(dtype, std::vector(40, static_cast<uint8_t>(code)))) {
        EXPECT_EQ(Float8::of(dtype).code(float8_values(dtype)[code]), code);
      } else {
        ++special;
      }
    }
    EXPECT_EQ(special, expected) << dtype_name(dtype);
  }
}

TEST(Quanto, Float8ProductsFollowTheirCodesAtAnyMagnitude) {
  constexpr size_t kRows = 37;
  constexpr size_t kColumns = 203;
  std::mt19937 random(13);
  for (const DType dtype : kFloat8Types) {
    // Row 0 and token 0 are the worst case for overflow. Later rows are ever smaller, and the last is zero.
    const Float8 type = Float8::of(dtype);
    Matrix weights = random_matrix(kRows, kColumns, random);
    std::ranges::fill(weights.row(0), 4.0F);
    std::ranges::fill(weights.row(kRows - 1), 0.0F);
    std::vector<float> scales(kRows);
    std::vector<uint8_t> codes(kRows * kColumns);
    for (size_t i = 0; i < codes.size(); ++i) {
      const float scale = scales[i / kColumns] =
          std::ldexp(4 / type.largest, static_cast<int>(i / kColumns / 2));
      float& weight = weights.values()[i];
      codes[i] = type.code(std::clamp(weight / scale, -type.largest, type.largest));
      weight = scale * float8_values(dtype)[codes[i]];
    }
    const std::vector<float> bias(kRows, 0.5F);
    Runtime exact;
    const LinearPtr definition = dense_linear(std::move(weights), bias, exact);
    for (const Isa isa : available_isas()) {
      Runtime runtime({.isa = isa});
      const auto read_row = [&](size_t row, std::span<uint8_t> target) {
        std::copy_n(&codes[row * kColumns], kColumns, target.begin());
      };
      std::vector<Float8Matrix> matrices;
      matrices.emplace_back(kColumns, dtype, read_row, scales, bias, runtime);
      const LinearPtr tuned = float8_linear(std::move(matrices), runtime);
      for (const size_t tokens : {1, 3, 17}) {
        Matrix x = random_matrix(tokens, kColumns, random);
        std::ranges::fill(x.row(0), -3.0F);
        Matrix expected(tokens, kRows);
        Matrix actual(tokens, kRows);
        definition->apply(x, expected);
        tuned->apply(x, actual);
        for (size_t token = 0; token < tokens; ++token) {
          EXPECT_LT(relative_l2(actual.view().slice_rows(token, 1), expected.view().slice_rows(token, 1)),
                    1e-3)
              << dtype_name(dtype) << ", " << isa_name(isa) << ", token " << token << " of " << tokens;
        }
      }
    }
  }
}

class QuantoTest : public testing::Test {
 protected:
  QuantoTest() {
    shape.layers = 1;
    shape.tied = true;
    write_tiny_model(source, shape);
  }

  std::vector<std::string> compress_with(const Asked& asked) {
    std::vector<std::string> leaves;
    const CompressResult result =
        compress({source, {output, true}, asked.method("quanto"), asked.recipe(), {.tokens = 256}}, runtime,
                 Reporter::silent());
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
  EXPECT_THAT(compress_with({.include = {"lm_head", "*.up_proj"}}), ElementsAre("up_proj", "lm_head"));
  EXPECT_THAT([&] { compress_with({.exclude = {"mlp"}}); }, fails_with("--exclude 'mlp' matches none"));
  EXPECT_THAT([&] { compress_with({.exclude = {"*"}}); }, fails_with("none of its modules would be"));
}

TEST_F(QuantoTest, AQuantizedHeadIsUntiedAndAPartlyDenseGroupRuns) {
  EXPECT_EQ(compress_with({.options = {{"--quantize-head", ""}}, .exclude = {"*.k_proj"}}).back(), "lm_head");
  EXPECT_FALSE(Checkpoint(output).config()->at("tie_word_embeddings").boolean());
  const std::vector<Token> tokens = random_tokens(12);
  EXPECT_LT(relative_l2(run_model(output, tokens), run_model(source, tokens)), 0.03);
  fs::rename(output, folder / "first");
  EXPECT_EQ(compress_with({.like = read_manifest(folder / "first")}).back(), "lm_head");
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

TEST_F(QuantoTest, AMapWithSeveralSettingsNeedsMatchingNames) {
  const auto like = [](const std::string& layer) {
    return JsonView::parse(R"({"model.)" + layer + R"(.self_attn.q_proj": {"weights": "qint2"}, ")" + layer +
                               R"(.self_attn.v_proj": {"weights": "qfloat8", "activations": "qint8"},
                               "norm": {"weights": "none", "activations": "qint8"}})",
                           "mix.json");
  };
  EXPECT_THAT(compress_with({.like = like("layers.0")}), ElementsAre("q_proj", "v_proj"));
  const Description mix = inspect(output).compressed;
  EXPECT_EQ(mix.modules[0].scheme, "qint2");
  EXPECT_EQ(mix.modules[1].scheme, "qfloat8_e4m3fn, activations qint8");
  const std::vector<Token> tokens = random_tokens(12);
  EXPECT_LT(relative_l2(run_model(output, tokens), run_model(output, tokens, {.exact = true})), 0.02);

  EXPECT_THAT([&] { compress_with({.like = like("layers.5")}); },
              fails_with("mix.json", "model.layers.5.self_attn.q_proj", "layers.5.self_attn.v_proj"));
  const Options one_setting = {{"--weights", "qint4"}, {"--activations", "none"}};
  EXPECT_EQ(compress_with({.like = like("layers.5"), .options = one_setting}).size(), 7);
}

TEST_F(QuantoTest, QuantizedActivationsStayNearTheSourceAndNeedTheirMapToRun) {
  compress_with({.options = {{"--activations", "qint8"}, {"--quantize-head", ""}}});
  const std::vector<Token> tokens = random_tokens(12);
  const Matrix exact = run_model(output, tokens, {.exact = true});
  EXPECT_LT(relative_l2(exact, run_model(source, tokens)), 0.1);
  EXPECT_LT(relative_l2(run_model(output, tokens), exact), 0.04);

  fs::remove(output / "quanto_qmap.json");
  fs::rename(output / "quantization_map.json", output / "tiny_quantization_map.json");
  EXPECT_EQ(relative_l2(run_model(output, tokens, {.exact = true}), exact), 0);
  fs::remove(output / "tiny_quantization_map.json");
  EXPECT_EQ(inspect(output).compressed.modules.size(), 8);
  EXPECT_THAT([&] { run_model(output, tokens); }, fails_with("activations are quantized", "restore"));
}

TEST_F(QuantoTest, AShapeThatCannotBeInferredIsWrittenDown) {
  const fs::path lone = folder / "lone.safetensors";
  save_safetensors(lone, {{"mixer.weight", DType::F32, {3, 256}}}, [](const TensorWriter& writer) {
    writer.write_floats("mixer.weight", 0, std::vector(768, 0.5F));
  });
  compress_to(lone, output, "quanto:qint4");
  EXPECT_THAT(inspect(output).compressed.modules[0].dense_shape, ElementsAre(3, 256));
  write_text(output / "quanto_shapes.json", R"({"mixer": [4, 256]})");
  EXPECT_THAT([&] { inspect(output); }, fails_with("mixer.weight._data._data", "has shape"));
  fs::remove(output / "quanto_shapes.json");
  EXPECT_EQ(inspect(output).compressed.weight_count(), 768);
  EXPECT_THAT([&] { export_dense(output, {folder / "dense"}, {}, runtime, Reporter::silent()); },
              fails_with("does not record the shape", "quanto_shapes.json"));
}

TEST_F(QuantoTest, GptqBeatsNearestInTheSameBytes) {
  // Feedback gains only where inputs are correlated, as a real model's are and a random one's are not.
  edit_tensor(source, "model.embed_tokens.weight", [](Floats rows) {
    constexpr size_t kRank = 6;
    for (size_t token = 0; token < rows.rows; ++token) {
      const std::span<float> row = rows.row(token);
      for (size_t i = kRank; i < row.size(); ++i) row[i] = row[i % kRank] + row[i] / 8;
    }
  });
  const std::vector<Token> tokens = random_tokens(40);
  const Matrix dense = run_model(source, tokens);
  for (const auto& [method, preset] :
       {std::pair{"quanto", "qint4"}, {"quanto", "qint2"}, {"quanto", "qfloat8"}, {"orbitquant", "w4a8"}}) {
    std::map<std::string, double> errors;
    std::set<uint64_t> sizes;
    for (const char* rounding : {"nearest", "gptq"}) {
      const Asked asked{.preset = preset, .options = {{"--rounding", rounding}}};
      compress({source, {output, true}, asked.method(method), asked.recipe(), {.tokens = 1024}}, runtime,
               Reporter::silent());
      errors[rounding] = relative_l2(run_model(output, tokens), dense);
      sizes.insert(fs::file_size(output / "model.safetensors"));
    }
    EXPECT_LT(errors["gptq"], 0.6 * errors["nearest"]) << preset;
    EXPECT_EQ(sizes.size(), 1) << preset;
  }
}

TEST_F(QuantoTest, RefusesWhatItCannotDoByName) {
  EXPECT_THAT([&] { compress_with({.preset = "qint3"}); }, fails_with<UsageError>("qint3", "qint8"));
  EXPECT_THAT([&] { compress_with({.options = {{"--optimizer", "hqq"}}}); },
              fails_with<UsageError>("qint4 and qint2"));
  EXPECT_THAT([&] { compress_with({.options = {{"--activations", "qint4"}}}); },
              fails_with<UsageError>("none, qint8"));
  EXPECT_THAT([&] { describe_manifest(JsonView::parse(R"({"a": {"weights": "qint3"}})", "map.json")); },
              fails_with("map.json", "qint3"));
  compress_with({});
  EXPECT_THAT([&] { compress_to(output, folder / "twice", "quanto"); },
              fails_with("already compressed", "bitfold export"));
  write_text(output / "quanto_qmap.json",
             R"({"layers.0.mlp.up_proj": {"weights": "qint8", "activations": "none"}})");
  EXPECT_THAT([&] { inspect(output); }, fails_with("layers.0.mlp.up_proj.weight._scale", "missing"));
}

}  // namespace
}  // namespace bitfold::test
