// Writing VPTQ: the search, the quantizer, and what a recipe plans.
#include <cmath>

#include <fmt/core.h>

#include "backends/cpu/linear_algebra.h"
#include "base/json/json.h"
#include "formats/registry.h"
#include "formats/vptq/config.h"
#include "formats/vptq/quantizer.h"
#include "jobs/compress/compress.h"
#include "quantize/hessian.h"
#include "support/asked.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/products.h"
#include "support/temp_folder.h"

namespace bitfold::vptq {
namespace {

using test::fails_with;
using test::random_matrix;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;

double squared_distance(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return sum;
}

TEST(VptqSearch, FindsNearlyTheNearestOnEveryInstructionSet) {
  std::mt19937 random(1);
  for (const auto& [length, count] : {std::pair(2, 3), {4, 256}, {5, 1000}, {6, 2048}, {8, 8192}}) {
    const Matrix centroids = random_matrix(count, length, random);
    const Matrix queries = random_matrix(100, length, random);
    double least = 0;
    for (size_t query = 0; query < queries.rows(); ++query) {
      double nearest = INFINITY;
      for (size_t i = 0; i < centroids.rows(); ++i) {
        nearest = std::min(nearest, squared_distance(queries.row(query), centroids.row(i)));
      }
      least += nearest;
    }
    for (const Isa isa : available_isas()) {
      Runtime runtime({.threads = 1, .isa = isa});
      const Nearest search(centroids, runtime);
      double found = 0;
      for (size_t query = 0; query < queries.rows(); ++query) {
        std::array<Match, 3> matches{};
        search.find(queries.row(query).data(), matches);
        EXPECT_EQ(matches[0].index, search.find(queries.row(query).data()).index);
        EXPECT_TRUE(std::ranges::is_sorted(matches, {}, &Match::distance));
        found += squared_distance(queries.row(query), centroids.row(matches[0].index));
      }
      EXPECT_LT(found / least, count <= 1024 ? 1.0001 : 1.02) << isa_name(isa) << ", " << count;
    }
  }
}

class VptqWriting : public testing::Test {
 protected:
  /// Inputs that are mostly a mixture of a few.
  InputStatistics correlated_inputs(size_t columns) {
    Matrix x = random_matrix(400, columns, random);
    add_product(random_matrix(400, columns / 4, random), random_matrix(columns / 4, columns, random), 1, x,
                runtime);
    InputStatistics statistics{.tokens = x.rows(), .hessian = Matrix(columns, columns)};
    add_product(transposed(x), x, 1.0F / 400, statistics.hessian, runtime);
    return statistics;
  }

  /// Writes one module, and checks the loss that is reported against the weights that a reader decodes.
  double loss_of(const Matrix& weights, const InputStatistics& statistics, const test::Asked& asked,
                 DType dtype = DType::F32) {
    const test::TempFolder dense;
    const test::TempFolder packed;
    save_safetensors(
        dense / "model.safetensors", {{"proj.weight", dtype, {weights.rows(), weights.columns()}}},
        [&](const TensorWriter& writer) { writer.write_floats("proj.weight", 0, weights.values()); });
    const Checkpoint source(dense.path());
    const std::unique_ptr<Encoder> encoder = asked.method("vptq").plan(source, asked.recipe());
    double loss = 0;
    save_safetensors(packed / "model.safetensors", encoder->plan().description.modules.at(0).tensors,
                     [&](const TensorWriter& writer) {
                       loss = *encoder->encode(0, {writer, runtime, &statistics}).relative_loss;
                     });
    encoder->finish(packed.path());

    const Checkpoint written(packed.path());
    const std::unique_ptr<Reader> reader = open_reader(written);
    Matrix errors = test::decoded(*reader, reader->description().modules.at(0));
    const std::vector<float> stored = source.at("proj.weight").floats();
    std::ranges::transform(errors.values(), stored, errors.values().begin(), std::minus());
    const double energy =
        output_energy({stored.data(), errors.rows(), errors.columns()}, statistics.hessian, runtime);
    EXPECT_NEAR(output_energy(errors, statistics.hessian, runtime), loss * energy, 1e-5 * loss * energy);
    return loss;
  }

  std::mt19937 random{3};
  Runtime runtime{{.threads = 2}};
};

TEST_F(VptqWriting, EveryLayoutDecodesToTheReportedLoss) {
  const Matrix weights = random_matrix(101, 61, random);
  const InputStatistics statistics = correlated_inputs(61);
  const std::vector<std::pair<test::Asked, DType>> cases = {
      {{.preset = "v2-k64"}, DType::F32},
      {{.preset = "v3-k32-r8"}, DType::F16},
      {{.preset = "v2-k16-4", .options = {{"--group-num", "3"}}}, DType::BF16},
      {{.preset = "v5-k64-16", .options = {{"--npercent", "10"}}}, DType::BF16}};
  for (const auto& [asked, dtype] : cases) {
    EXPECT_LT(loss_of(weights, statistics, asked, dtype), 0.05) << asked.preset;
  }
}

TEST_F(VptqWriting, NearsTheBoundForGaussianWeightsAndGainsFromCorrelatedInputs) {
  const Matrix weights = random_matrix(256, 64, random);
  InputStatistics white{.tokens = 1000, .hessian = Matrix(64, 64)};
  for (size_t i = 0; i < 64; ++i) white.hessian.row(i)[i] = 1;
  // At 2 bits a weight, Shannon's bound is 0.0625, and the best scalar quantizer gives 0.1175.
  const double loss = loss_of(weights, white, {.preset = "v4-k16-16"});
  EXPECT_LT(loss, 0.11);
  EXPECT_LT(loss_of(weights, correlated_inputs(64), {.preset = "v4-k16-16"}), loss / 3);
}

TEST_F(VptqWriting, TakesConstantColumnsSilentInputsAndZeros) {
  Matrix weights = random_matrix(64, 24, random);
  InputStatistics statistics = correlated_inputs(24);
  for (size_t row = 0; row < weights.rows(); ++row) weights.row(row)[3] = 0.3F;
  for (size_t i = 0; i < 24; ++i) statistics.hessian.row(i)[5] = statistics.hessian.row(5)[i] = 0;
  EXPECT_LT(loss_of(weights, statistics, {.preset = "v2-k16-4"}, DType::BF16), 0.02);
  EXPECT_EQ(loss_of(Matrix(64, 24), statistics, {.preset = "v2-k16-4"}), 0);
  EXPECT_EQ(loss_of(random_matrix(1, 24, random), statistics, {}), 0);
}

class VptqPlanning : public testing::Test {
 protected:
  VptqPlanning() { write_sparse_model(source, shape); }

  Description planned(const test::Asked& asked, const fs::path& model = {},
                      const CalibrationRequest& calibration = {}) {
    return compress({.source = model.empty() ? source : model,
                     .destination = {folder / "output"},
                     .method = asked.method("vptq"),
                     .recipe = asked.recipe(),
                     .calibration = calibration,
                     .dry_run = true},
                    runtime, Reporter::silent())
        .summary.compressed;
  }

  /// A legacy config whose modules have these centroids, and 1% of outliers.
  static JsonView manifest(const std::vector<std::pair<std::string, size_t>>& modules) {
    Json entries;
    for (size_t columns = 1000; const auto& [name, centroids] : modules) {
      entries[name] = {{"in_features", columns},
                       {"out_features", 64},
                       {"vector_lens", {4, 6}},
                       {"num_centroids", {16, centroids}},
                       {"num_res_centroids", {-1, 4}},
                       {"outlier_size", columns / 100},
                       {"group_num", 1},
                       {"group_size", columns - columns / 100}};
      columns += 500;
    }
    return JsonView::parse(dump_json({{"quant_config", entries}}), "manifest.json");
  }

  ModelShape shape{.layers = 3,
                   .hidden = 512,
                   .intermediate = 1536,
                   .heads = 8,
                   .kv_heads = 2,
                   .head_dim = 64,
                   .vocabulary = 300};
  const test::TempFolder folder;
  const fs::path source = folder / "source";
  Runtime runtime{{.threads = 1}};
};

TEST_F(VptqPlanning, BitsAreATrueAverageInSizesThatUpstreamRuns) {
  EXPECT_EQ(planned({}).bits_per_weight(), planned({.preset = "4bit"}).bits_per_weight());
  for (const double bits : {1.0, 2.0, 2.6, 3.0, 4.25, 6.0}) {
    const Description plan =
        planned({.preset = "v8-k256-256", .options = {{"--bits", fmt::format("{}", bits)}}});
    EXPECT_LE(*plan.bits_per_weight(), bits);
    EXPECT_GT(*plan.bits_per_weight(), bits - 0.03);
    EXPECT_THAT(plan.notes, Not(Contains(HasSubstr("Upstream"))));
  }
  const Description capped = planned({.options = {{"--bits", "8"}, {"--vector-len", "12"}}});
  EXPECT_THAT(capped.modules[0].scheme, testing::StartsWith("v12-"));
  EXPECT_THAT(capped.notes, Contains(HasSubstr("no nearer to 8 bits")));
}

TEST_F(VptqPlanning, LowersCodebooksThatWouldOutweighTheIndices) {
  const Description plan = planned({.preset = "v8-k65536-4096"});
  for (const CompressedModule& module : plan.modules) {
    EXPECT_LE(module.tensors[0].byte_size() + module.tensors[1].byte_size(), module.tensors[2].byte_size());
  }
  EXPECT_EQ(plan.find("model.layers.0.mlp.up_proj")->scheme, "v8-k8192-4096");
  EXPECT_THAT(plan.notes, Contains(HasSubstr("19 more: k was lowered")));
  EXPECT_THAT(planned({.preset = "v8-k256-256"}).notes, Not(Contains(HasSubstr("lowered"))));
}

TEST_F(VptqPlanning, AManifestOfOneSettingAppliesToAnyModel) {
  const Description plan = planned({.like = manifest({{"a", 256}, {"b.c", 256}})});
  EXPECT_EQ(plan.modules.size(), 21);
  for (const CompressedModule& module : plan.modules) EXPECT_EQ(module.scheme, "v6-k256-4, outliers v4-k16");
  EXPECT_EQ(
      planned({.like = manifest({{"a", 256}}), .options = {{"--num-centroids", "16"}, {"--npercent", "0"}}})
          .modules[0]
          .scheme,
      "v6-k16-4");
}

TEST_F(VptqPlanning, AManifestOfSeveralSettingsNeedsItsNames) {
  shape.bare = true;
  write_sparse_model(folder / "bare", shape);
  const JsonView mixed = manifest({{"layers.0.mlp.up_proj", 256}, {"model.layers.2.mlp.up_proj", 1024}});
  test::write_tiny_model(folder / "tiny");
  fs::copy(folder / "tiny/tokenizer.json", folder / "bare");
  write_text(folder / "text", "A model with no head is calibrated on a file.");
  for (const fs::path& model : {source, folder / "bare"}) {
    const Description plan =
        planned({.like = mixed}, model, {model == source ? std::nullopt : std::optional(folder / "text")});
    ASSERT_EQ(plan.modules.size(), 2);
    EXPECT_THAT(plan.modules[0].scheme, HasSubstr("k256"));
    EXPECT_THAT(plan.modules[1].scheme, HasSubstr("k1024"));
  }
  const JsonView foreign =
      manifest({{"layers.0.mlp.up_proj", 256}, {"layers.3.mlp.up_proj", 16}, {"vae", 16}});
  EXPECT_THAT([&] { planned({.like = foreign}); },
              fails_with("manifest.json", "lacks these: layers.3.mlp.up_proj, vae;"));
  EXPECT_THAT([&] { planned({.like = mixed, .include = {"*.q_proj"}}); }, fails_with("has none for"));
}

TEST_F(VptqPlanning, RefusesWhatCannotBeStored) {
  const std::vector<std::pair<test::Asked, std::string>> cases = {
      {{.preset = "k256"}, "vptq:k256"},
      {{.preset = "v8-k300"}, "power of two"},
      {{.preset = "v64-k256"}, "32 or less"},
      {{.preset = "v8-k16-256"}, "at least as large"},
      {{.preset = "nanbit"}, "from 1 to 8"},
      {{.options = {{"--bits", "3"}, {"--num-centroids", "256"}}}, "leave one of them out"},
      {{.options = {{"--num-res-centroids", "256"}}}, "--num-centroids"},
      {{.options = {{"--group-num", "513"}}}, "too small for 513 groups"},
      {{.include = {"model.embed_tokens"}}, "only linear modules"}};
  for (const auto& one : cases) EXPECT_THAT([&] { planned(one.first); }, fails_with(one.second));
}

TEST(VptqJob, TheConfigUntiesAQuantizedHeadAndListsDenseModules) {
  const test::TempFolder folder;
  ModelShape shape = test::tiny_shape();
  shape.tied = true;
  test::write_tiny_model(folder / "source", shape);
  Runtime runtime;
  compress({.source = folder / "source",
            .destination = {folder / "output"},
            .method = Method(format_named("vptq")),
            .recipe = {.include = {"lm_head"}},
            .calibration = {.tokens = 256}},
           runtime, Reporter::silent());
  const JsonView config = JsonView::read(folder / "output/config.json");
  EXPECT_FALSE(config.at("tie_word_embeddings").boolean());
  EXPECT_EQ(config.at("quantization_config").at("modules_to_not_convert").strings().size(), 14);
  EXPECT_NE(parse_config(config)->find("lm_head"), nullptr);
  const std::vector<Token> tokens = test::random_tokens(20);
  EXPECT_LT(test::relative_l2(test::run_model(folder / "output", tokens),
                              test::run_model(folder / "source", tokens)),
            0.2);
}

}  // namespace
}  // namespace bitfold::vptq
