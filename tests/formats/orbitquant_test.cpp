#include "formats/orbitquant/orbitquant.h"

#include <bit>
#include <cmath>

#include "backends/cpu/codebook_quantizer.h"
#include "backends/cpu/products/level_pairing.h"
#include "formats/orbitquant/storage/bit_stream.h"
#include "formats/orbitquant/storage/codebook.h"
#include "formats/orbitquant/storage/rotation.h"
#include "formats/registry.h"
#include "jobs/compress/compress.h"
#include "jobs/stored_weights.h"
#include "support/asked.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"
#include "weights/input_kernels.h"

namespace bitfold::test {
namespace {

using namespace orbitquant;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::array<size_t, 5> kAllBits = {2, 3, 4, 6, 8};

std::vector<float> rotate_by_definition(const Transform& rotation, std::span<const float> x) {
  std::vector<float> z(x.size());
  for (size_t i = 0; i < z.size(); ++i) z[i] = rotation.factors[i] * x[rotation.sources[i]];
  for (size_t stride = 1; stride < rotation.hadamard_block; stride *= 2) {
    for (size_t low = 0; low < z.size(); ++low) {
      if ((low & stride) == 0) {
        std::tie(z[low], z[low + stride]) = std::pair(z[low] + z[low + stride], z[low] - z[low + stride]);
      }
    }
  }
  for (float& value : z) value *= static_cast<float>(1 / std::sqrt(rotation.hadamard_block));
  return z;
}

TEST(OrbitQuant, RotatesByTheDefinitionOnEveryInstructionSet) {
  const Transform published = make_rotation(128, 0, 128);
  EXPECT_THAT(std::vector(published.sources.begin(), published.sources.begin() + 4),
              ElementsAre(44, 94, 121, 13));
  EXPECT_THAT(std::vector(published.factors.begin(), published.factors.begin() + 4),
              ElementsAre(1, 1, 1, -1));

  std::mt19937 random(1);
  for (size_t block = 1; block <= 4096; block *= 2) {
    const Matrix x = random_matrix(1, 3 * block, random);
    const Transform rotation = make_rotation(x.columns(), 7, block);
    for (const Isa isa : available_isas()) {
      std::vector<float> rotated(x.columns());
      rotation.apply(x.values(), rotated, isa);
      ASSERT_EQ(rotated, rotate_by_definition(rotation, x.values())) << block;
      Matrix back(1, x.columns());
      rotation.apply_transposed(rotated, back.values(), isa);
      EXPECT_LT(relative_l2(back, x), 1e-6);
      EXPECT_EQ(input_kernels(isa).norm(x.values()), input_kernels(Isa::Portable).norm(x.values()));
    }
  }
}

TEST(OrbitQuant, SolvesCodebooksAtAnyWidth) {
  EXPECT_THAT(solve_codebook(2048, 2, 2).centroids,
              ElementsAre(-0.0333686098F, -0.0100046732F, 0.0100046732F, 0.0333686098F));
  EXPECT_EQ(solve_codebook(2048, 4, 1).centroids.back(), 0.0593672581F);
  // In three dimensions a coordinate is uniform.
  EXPECT_THAT(solve_codebook(3, 2, 2).centroids, ElementsAre(-0.75, -0.25, 0.25, 0.75));
  for (const size_t width : {2, 5, 40, 1000, 100'000'000}) {
    for (const size_t bits : kAllBits) {
      const std::vector<float> levels = solve_codebook(width, bits, 2).centroids;
      EXPECT_EQ(std::ranges::adjacent_find(levels, std::not_fn(std::less{})), levels.end())
          << width << ", " << bits;
      EXPECT_LE(levels.back(), 1);
    }
  }
}

TEST(OrbitQuant, QuantizersGiveTheIndexOfASearchEvenAtBoundaries) {
  for (const size_t version : {1, 2}) {
    for (const size_t bits : kAllBits) {
      const Codebook codebook = solve_codebook(14336, bits, version);
      std::vector<float> values = {-1, -0.0F, 1};
      for (const float boundary : codebook.boundaries) {
        values.insert(values.end(),
                      {std::nextafter(boundary, -1.0F), boundary, std::nextafter(boundary, 1.0F)});
      }
      values.insert(values.end(), codebook.centroids.begin(), codebook.centroids.end());
      for (const Isa isa : available_isas()) {
        std::vector<uint8_t> indices(values.size());
        CodebookQuantizer(codebook, isa).apply(values, indices.data());
        for (size_t i = 0; i < values.size(); ++i) ASSERT_EQ(indices[i], codebook.index_of(values[i]));
      }
    }
  }
  EXPECT_EQ(solve_codebook(64, 4, 2).index_of(0), 7);
}

TEST(OrbitQuant, StreamsReadBackFromAnyIndex) {
  std::vector<uint8_t> example = {5, 2, 7, 4, 1, 6, 3, 0, 7};
  const std::span<uint8_t> packed = pack_indices(example, 3);
  EXPECT_THAT(std::vector(packed.begin(), packed.end()), ElementsAre(0xD5, 0x19, 0x0F, 0x07));

  std::mt19937 random(2);
  for (int trial = 0; trial < 500; ++trial) {
    const size_t bits = kAllBits[trial % kAllBits.size()];
    std::vector<uint8_t> indices(1 + random() % 50);
    for (uint8_t& index : indices) index = static_cast<uint8_t>(random() % (1 << bits));
    std::vector<uint8_t> stream = indices;
    stream.resize(pack_indices(stream, bits).size());
    std::vector<uint8_t> tail(1 + random() % indices.size());
    unpack_indices(std::as_bytes(std::span(stream)), bits, indices.size() - tail.size(), tail);
    ASSERT_TRUE(std::equal(tail.rbegin(), tail.rend(), indices.rbegin()));
  }
}

TEST(OrbitQuant, W4A4GetsByteCodesAtRealWidths) {
  for (const size_t width : {576, 1024, 2048, 6144, 14336}) {
    const LevelChoices levels = int8_levels(solve_codebook(width, 4, 2));
    const LevelPairing pairing = pair_levels(levels, std::array{levels}, ByteProducts::Paired);
    ASSERT_NE(pairing.activations, nullptr) << width;
    EXPECT_LE(4 * pairing.activations->largest_code * pairing.weights[0]->largest_code, 32767);
  }
}

TEST(OrbitQuant, NarrowedCodesKeepToBothLimits) {
  std::mt19937 random(4);
  for (int trial = 0; trial < 300; ++trial) {
    const int largest_pair = std::uniform_int_distribution(127, 254)(random);
    std::vector<int16_t> wide(1 + random() % 100);
    for (int16_t& code : wide) code = static_cast<int16_t>(random());
    for (const Isa isa : available_isas()) {
      std::vector<int16_t> codes = wide;
      const float unit = input_kernels(isa).narrow(codes, largest_pair);
      for (size_t i = 0; i < codes.size(); ++i) {
        ASSERT_LE(std::abs(codes[i]), 127);
        ASSERT_LE(std::abs(codes[i] + (i % 2 == 1 ? codes[i - 1] : 0)), largest_pair);
        ASSERT_NEAR(wide[i] / unit, codes[i], 0.501);
      }
    }
  }
}

class OrbitQuantTest : public testing::Test {
 protected:
  OrbitQuantTest() { write_tiny_model(source, tiny_shape()); }

  Description compress_with(const Asked& asked) {
    fs::remove_all(output);
    const CompressRequest request{.source = source,
                                  .destination = {output},
                                  .method = asked.method("orbitquant"),
                                  .recipe = asked.recipe()};
    return compress(request, runtime, Reporter::silent()).summary.compressed;
  }

  void edit(const std::string& file, const std::string& before, const std::string& after) const {
    std::string text = read_text(output / file);
    write_text(output / file, text.replace(text.find(before), before.size(), after));
  }

  Matrix product(const LinearSpec& spec, const Matrix& x, const RuntimeOptions& options) const {
    Runtime own_runtime(options);
    const StoredWeights weights(output, own_runtime);
    const LinearPtr linear = weights.linear(spec);
    Matrix y(x.rows(), linear->out_features());
    linear->apply(x, y);
    return y;
  }

  Matrix logits(const RuntimeOptions& options = {}) const {
    return run_model(output, random_tokens(9), options);
  }

  const TempFolder folder;
  const fs::path source = folder / "source";
  const fs::path output = folder / "output";
  Runtime runtime;
};

TEST_F(OrbitQuantTest, EveryPairOfWidthsRunsOnIntegersAsTheExactPathDoes) {
  std::mt19937 random(3);
  Matrix x = random_matrix(40, 72, random);
  x.row(1)[5] = 40;
  std::ranges::fill(x.row(2), 0);
  const LinearSpec spec{72,
                        {{"model.layers.0.self_attn.q_proj", 120},
                         {"model.layers.0.self_attn.k_proj", 40},
                         {"model.layers.0.self_attn.v_proj", 40}}};
  for (const size_t bits : kAllBits) {
    compress_with(
        {.options = {{"--weight-bits", std::to_string(bits)}, {"--lowbit-boundary-protection", "0"}}});
    for (const size_t activation_bits : {2, 3, 4, 6, 8, 16}) {
      const Matrix exact = product(spec, x, {.exact = true, .activation_bits = activation_bits});
      for (const Isa isa : available_isas()) {
        const Matrix tuned = product(spec, x, {.isa = isa, .activation_bits = activation_bits});
        EXPECT_LT(relative_l2(tuned, exact), 0.01)
            << bits << ", " << activation_bits << ", " << isa_name(isa);
        EXPECT_EQ(std::ranges::count(tuned.row(2), 0), 200);
      }
    }
  }
}

// Narrowing loses more the wider a token is. Paired products use it for the first two widths only.
TEST_F(OrbitQuantTest, W4A8StaysNearTheExactPathAtRealWidths) {
  std::mt19937 random(5);
  for (const size_t width : {576, 1024, 2048, 4096}) {
    ModelShape shape = tiny_shape();
    shape.layers = 1;
    shape.hidden = width;
    fs::remove_all(source);
    write_tiny_model(source, shape);
    compress_with({.preset = "w4a8"});
    const Matrix x = random_matrix(40, width, random);
    const LinearSpec spec{width, {{"model.layers.0.mlp.up_proj", shape.intermediate}}};
    const Matrix exact = product(spec, x, {.exact = true});
    for (const Isa isa : available_isas()) {
      EXPECT_LT(relative_l2(product(spec, x, {.isa = isa}), exact), 0.01) << width << ", " << isa_name(isa);
    }
  }
}

TEST_F(OrbitQuantTest, ARunMayOverruleTheActivations) {
  compress_with({.preset = "w4a8"});
  const Matrix tuned = logits();
  const Matrix exact = logits({.exact = true});
  compress_with({.preset = "w4a4"});
  EXPECT_GT(relative_l2(logits(), tuned), 0.05);
  EXPECT_EQ(relative_l2(logits({.activation_bits = 8}), tuned), 0);
  EXPECT_EQ(relative_l2(logits({.exact = true, .activation_bits = 8}), exact), 0);
  EXPECT_THAT([&] { logits({.activation_bits = 5}); }, fails_with<UsageError>("--activation-bits 5"));

  Runtime overruling({.activation_bits = 8});
  EXPECT_THAT([&] { StoredWeights(source, overruling); }, fails_with("--activation-bits", "dense"));
  EXPECT_NO_THROW(StoredWeights(source, overruling, StoredWeights::Role::Reference));
}

TEST_F(OrbitQuantTest, ProtectionRaisesWidthsAndSaysSo) {
  ModelShape shape = tiny_shape();
  shape.layers = 3;
  write_tiny_model(source, shape);
  const Description description = compress_with({.preset = "w2a4"});
  EXPECT_EQ(description.find("model.layers.2.self_attn.q_proj")->scheme, "w4a4");
  EXPECT_EQ(description.find("model.layers.1.self_attn.q_proj")->scheme, "w2a4");
  EXPECT_EQ(description.find("model.layers.1.mlp.up_proj")->scheme, "w3a4");
  EXPECT_THAT(description.notes.front(),
              HasSubstr("2 modules at 2 bits, 5 modules at 3 bits, 14 modules at 4 bits"));
}

TEST_F(OrbitQuantTest, EveryLayoutRunsAlike) {
  Asked asked{.preset = "w2a4",
              .options = {{"--modules-to-use-adaln", "k_proj"}, {"--codebook-version", "1"}}};
  compress_with(asked);
  const Matrix expected = logits();

  fs::remove(output / "orbitquant_manifest.json");
  EXPECT_EQ(relative_l2(logits(), expected), 0);
  edit("config.json", R"("lowbit_boundary_protection": "auto")", R"("lowbit_boundary_protection": 0)");
  EXPECT_EQ(relative_l2(logits(), expected), 0) << "bits come from the lengths of the tensors";

  for (const char* layout : {"pretrained", "artifact"}) {
    asked.options.add("--layout", layout);
    compress_with(asked);
    fs::copy_file(source / "config.json", output / "config.json", fs::copy_options::overwrite_existing);
    EXPECT_EQ(relative_l2(logits(), expected), 0) << layout;
  }
}

TEST_F(OrbitQuantTest, TheStoredConfigRepeatsAChoiceMadeWithGlobs) {
  const Description chosen =
      compress_with({.include = {"*.mlp.*", "lm_head"}, .exclude = {"*.0.mlp.up_proj"}});
  EXPECT_EQ(chosen.modules.size(), 6);
  const std::string weights = bytes_of(output / "model.safetensors");
  compress_with({.like = read_manifest(output)});
  EXPECT_TRUE(bytes_of(output / "model.safetensors") == weights);
}

TEST_F(OrbitQuantTest, RefusesWhatItCannotWrite) {
  const auto with = [&](const Asked& asked) { return [this, asked] { compress_with(asked); }; };
  EXPECT_THAT(with({.preset = "w5a4"}), fails_with<UsageError>("w5a4"));
  EXPECT_THAT(with({.options = {{"--block-size", "24"}}}),
              fails_with<UsageError>("--block-size 24", "power of two"));
  EXPECT_THAT(with({.options = {{"--modules-dtype-dict", "lm_head"}}}), fails_with<UsageError>("float32="));
  EXPECT_THAT(with({.options = {{"--block-size", "16"}}}), fails_with("block_size 16", "q_proj (72 inputs)"));
  EXPECT_THAT(with({.include = {"*embed_tokens"}}), fails_with("model.embed_tokens", "dense"));
  overwrite_value(source, "model.layers.1.mlp.up_proj.weight", 72, 1e30F);
  EXPECT_THAT(with({}), fails_with("up_proj", "output 1", "overflow"));
  overwrite_value(source, "model.layers.1.mlp.up_proj.weight", 72, NAN);
  EXPECT_THAT(with({.options = {{"--modules-to-use-adaln", "up_proj"}}}),
              fails_with("up_proj", "NaN", "row 1"));
}

TEST_F(OrbitQuantTest, RefusesByNameWhatItCannotRead) {
  const auto after_edit = [&](const char* file, const char* before, const char* after) {
    compress_with({});
    edit(file, before, after);
    return [&] { logits(); };
  };
  constexpr const char* kKey = R"("rotation": "rpbh")";
  for (const char* key :
       {"rotation_rounds", "activation_quantizer", "target_policy_version", "fused_layout"}) {
    EXPECT_THAT(after_edit("config.json", kKey, ('"' + std::string(key) + "\": 2").c_str()),
                fails_with("config.json", key));
  }
  EXPECT_NO_THROW(after_edit("config.json", kKey, R"("fused_layout": null)")());
  EXPECT_THAT(after_edit("config.json", R"(codebook_version": 2)", R"(codebook_version": 3)"),
              fails_with("codebook_version", "3"));
  EXPECT_THAT(after_edit("config.json", "auto_fused", "debug_no_quant"), fails_with("debug_no_quant"));
  EXPECT_THAT(after_edit("config.json", R"(seed": 0)", R"(seed": 1)"),
              fails_with("rotation_seed", "differs"));

  constexpr const char* kManifest = "orbitquant_manifest.json";
  EXPECT_THAT(after_edit(kManifest, R"(in_features": 72)", R"(in_features": 80)"),
              fails_with("packed_weight_indices", "shape"));
  EXPECT_THAT(after_edit(kManifest, R"(in_features": 72)", R"(in_features": 0)"), fails_with("0 inputs"));
  EXPECT_THAT(after_edit(kManifest, "q_proj", "x_proj"), fails_with("q_proj", "not in the manifest"));

  compress_with({});
  overwrite_value(output, "model.layers.0.mlp.up_proj.row_norms", 3, NAN);
  EXPECT_THAT([&] { logits(); }, fails_with("row_norms", "row 3"));
  fs::remove(output / kManifest);
  fs::remove(output / "config.json");
  EXPECT_THAT([&] { inspect(output); }, fails_with("settings", kManifest));
}

}  // namespace
}  // namespace bitfold::test
