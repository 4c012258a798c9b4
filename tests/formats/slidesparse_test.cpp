// Whole SlideSparse checkpoints: what is written, how it runs, and what is refused.
#include "formats/slidesparse/slidesparse.h"

#include <cmath>
#include <set>

#include "backends/cpu/linear_algebra.h"
#include "base/strings.h"
#include "formats/registry.h"
#include "formats/slidesparse/prune.h"
#include "formats/slidesparse/sparsegpt.h"
#include "jobs/compress/compress.h"
#include "jobs/export.h"
#include "quantize/hessian.h"
#include "support/asked.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/products.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

constexpr const char* kDown = "model.layers.0.mlp.down_proj";
constexpr const char* kDownWeight = "model.layers.0.mlp.down_proj.weight";

class SlideSparse : public testing::Test {
 protected:
  SlideSparse() { write_tiny_model(dense, tiny_shape("qwen2")); }

  fs::path fresh_path() { return folder / std::to_string(outputs++); }

  fs::path convert(const fs::path& source, const Asked& asked) {
    const fs::path output = fresh_path();
    notes = compress({.source = source,
                      .destination = {output},
                      .method = asked.method("slidesparse"),
                      .recipe = asked.recipe(),
                      .calibration = {.tokens = 256}},
                     runtime, Reporter::silent())
                .summary.compressed.notes;
    return output;
  }

  auto converting(const fs::path& source, const Asked& asked) {
    return [=, this] { convert(source, asked); };
  }

  static Matrix decode(const fs::path& model) {
    const Checkpoint checkpoint(model);
    const std::unique_ptr<Reader> reader = open_reader(checkpoint);
    return decoded(*reader, *reader->find(kDown));
  }

  static std::string weights_of(const fs::path& model) { return bytes_of(model / "model.safetensors"); }

  static void replace_text(const fs::path& file, const std::string& from, const std::string& to) {
    std::string text = read_text(file);
    write_text(file, text.replace(text.find(from), from.size(), to));
  }

  static void overwrite_bytes(const fs::path& model, const std::string& bytes) {
    const Tensor stored = Checkpoint(model).at(kDownWeight);
    File(stored.file->path(), File::Mode::Write)
        .write_at(stored.data - stored.file->bytes().data(), std::as_bytes(std::span(bytes)));
  }

  const TempFolder folder;
  const fs::path dense = folder / "dense";
  Runtime runtime;
  size_t outputs = 0;
  std::vector<std::string> notes;
};

TEST_F(SlideSparse, EveryFormHoldsTheSameWeightsAndRunsLikeItsDefinition) {
  std::mt19937 random(1);
  for (const Options& type : {Options{},
                              {{"--output-dtype", "fp8_e4m3"}},
                              {{"--output-dtype", "bf16"}},
                              {{"--output-dtype", "f32"}},
                              {{"--bitnet", ""}},
                              {{"--bitnet", ""}, {"--output-dtype", "fp8_e4m3"}}}) {
    // The FP8 product takes its tokens as 16-bit integers.
    const double tolerance = type.text("--output-dtype") == "fp8_e4m3" && !type.has("--bitnet") ? 1e-4 : 1e-5;
    for (const char* pattern : {"2:4", "2:6", "2:14"}) {
      const Matrix expected = decode(convert(dense, {.preset = pattern, .options = type}));
      for (const char* form : {"--skip-slide", "--compress"}) {
        SCOPED_TRACE(join(type.names()) + type.text("--output-dtype").value_or("") + pattern + form);
        Options options = type;
        options.add(form);
        const Checkpoint checkpoint(convert(dense, {.preset = pattern, .options = options}));
        ASSERT_EQ(relative_l2(decode(checkpoint.path()), expected), 0);

        const std::unique_ptr<Reader> reader = open_reader(checkpoint);
        const std::array down = {runnable(*reader, *reader->find(kDown), std::vector(expected.rows(), 0.5F))};
        Runtime exact({.exact = true});
        for (const Isa isa : available_isas()) {
          Runtime tuned({.isa = isa});
          for (const size_t tokens : {2, 7}) {
            const Matrix x = random_matrix(tokens, expected.columns(), random);
            Matrix wanted(tokens, expected.rows());
            Matrix actual(tokens, expected.rows());
            make_linear(down, exact)->apply(x, wanted);
            make_linear(down, tuned)->apply(x, actual);
            ASSERT_LT(relative_l2(actual, wanted), tolerance) << isa_name(isa);
          }
        }
      }
    }
  }
}

TEST_F(SlideSparse, AnOrdinaryModelKeepsEightBits) {
  for (const auto& [type, error] : {std::pair{"int8", 0.01}, {"fp8_e4m3", 0.04}}) {
    const fs::path output = convert(dense, {.preset = "2:2", .options = {{"--output-dtype", type}}});
    EXPECT_THAT(notes, Contains(HasSubstr("harmless")));
    const Matrix weights = decode(output);
    const std::vector<float> original = Checkpoint(dense).at(kDownWeight).floats();
    EXPECT_LT(relative_l2(weights, {original.data(), weights.rows(), weights.columns()}), error);

    const JsonView config = JsonView::read(output / "config.json").at("quantization_config");
    EXPECT_EQ(config.at("format").string(),
              type == std::string("int8") ? "int-quantized" : "float-quantized");
    EXPECT_EQ(config.at("ignore").strings(), std::vector<std::string>{"lm_head"});
  }
}

TEST_F(SlideSparse, TheStagesCanBeRunOneAtATime) {
  for (const char* type : {"int8", "fp8_e4m3", "bf16"}) {
    const fs::path pruned = convert(dense, {.options = {{"--output-dtype", type}, {"--skip-slide", ""}}});
    const fs::path slid = convert(pruned, {.options = {{"--output-dtype", type}, {"--skip-prune", ""}}});
    EXPECT_TRUE(weights_of(slid) == weights_of(convert(dense, {.options = {{"--output-dtype", type}}})))
        << type;
    EXPECT_THAT(converting(slid, {}), fails_with("already compressed"));
  }
}

TEST_F(SlideSparse, W8A8SourcesRunAndKeepTheirTypeAndScales) {
  for (const char* type : {"int8", "fp8_e4m3"}) {
    const fs::path source = convert(dense, {.preset = "2:2", .options = {{"--output-dtype", type}}});
    const Matrix logits = run_model(source, random_tokens(5));
    for (const std::string& name : slidesparse::format().info().own_files) fs::remove(source / name);
    EXPECT_EQ(inspect(source).compressed.method, "compressed-tensors");
    EXPECT_EQ(relative_l2(run_model(source, random_tokens(5)), logits), 0);

    const fs::path output = convert(source, {.preset = "2:4", .exclude = {"*.k_proj"}});
    const Matrix before = decode(source);
    const Matrix after = decode(output);
    for (size_t i = 0; i < before.values().size(); ++i) {
      ASSERT_TRUE(after.values()[i] == 0 || after.values()[i] == before.values()[i]);
    }
    EXPECT_GE(std::ranges::count(after.values(), 0.0F), after.values().size() / 2);
    EXPECT_EQ(inspect(output).compressed.find("model.layers.0.self_attn.k_proj")->scheme, type);
    EXPECT_LT(relative_l2(run_model(output, random_tokens(5)),
                          run_model(output, random_tokens(5), {.exact = true})),
              0.1);
    EXPECT_THAT(converting(source, {.options = {{"--bitnet", ""}}}), fails_with("already", "--bitnet"));
    EXPECT_THAT(converting(source, {.options = {{"--output-dtype", "bf16"}}}), fails_with("already", type));

    replace_text(source / "config.json", "channel", "group");
    EXPECT_THAT(converting(source, {}), fails_with("config.json", "each channel or tensor"));
  }
}

TEST_F(SlideSparse, ABitNetModelIsTernaryUnaskedAndSurvivesAnExport) {
  write_tiny_model(folder / "bitnet", tiny_shape("bitnet"));
  const fs::path ternary = convert(folder / "bitnet", {.preset = "2:2"});
  EXPECT_EQ(inspect(ternary).compressed.modules.front().scheme, "2:2, ternary int8");
  export_dense(ternary, {folder / "exported"}, std::nullopt, runtime, Reporter::silent());
  EXPECT_TRUE(weights_of(convert(folder / "exported", {.preset = "2:2"})) == weights_of(ternary));
  convert(ternary, {});
  EXPECT_THAT(notes, Contains(HasSubstr("ties alone")));
  const Matrix adapted = decode(convert(ternary, {.preset = "2:4", .options = {{"--mode", "sparsegpt"}}}));
  EXPECT_EQ(std::set(adapted.values().begin(), adapted.values().end()).size(), 3);
  EXPECT_THAT(converting(folder / "bitnet", {.options = {{"--output-dtype", "bf16"}}}),
              fails_with("ternary"));
}

TEST_F(SlideSparse, RandomPruningFollowsTheSeed) {
  const auto with_seed = [&](uint64_t seed) {
    return weights_of(convert(dense, {.options = {{"--mode", "random"}}, .seed = seed}));
  };
  EXPECT_TRUE(with_seed(1) == with_seed(1));
  EXPECT_FALSE(with_seed(1) == with_seed(2));
}

TEST_F(SlideSparse, WandaKeepsTheWeightsOfALoudInput) {
  constexpr size_t kLoud = 5;
  overwrite_value(dense, "model.layers.0.input_layernorm.weight", kLoud, 1e6F);
  const Checkpoint output(
      convert(dense, {.preset = "2:4", .options = {{"--mode", "wanda"}, {"--output-dtype", "bf16"}}}));
  const Tensor& query = output.at("model.layers.0.self_attn.q_proj.weight");
  const std::vector<float> weights = query.floats();
  for (size_t row = 0; row < query.rows(); ++row) EXPECT_NE(weights[row * query.columns() + kLoud], 0) << row;
}

TEST_F(SlideSparse, SparseGptSlidesEveryTypeAndDoesNotDependOnThreads) {
  for (Options options : {Options{}, {{"--output-dtype", "fp8_e4m3"}}, {{"--bitnet", ""}}}) {
    options.add("--mode", "sparsegpt");
    const Asked asked{.preset = "2:10", .options = options};
    Runtime other_threads({.threads = runtime.pool.size() + 1});
    const fs::path again = fresh_path();
    compress({dense, {again}, asked.method("slidesparse"), asked.recipe(), {.tokens = 256}}, other_threads,
             Reporter::silent());
    EXPECT_TRUE(weights_of(convert(dense, asked)) == weights_of(again));
  }
}

TEST_F(SlideSparse, SparseGptHalvesTheErrorOnCorrelatedInputs) {
  constexpr size_t kColumns = 151;  // the last group of 8 is short by one
  std::mt19937 random(2);
  Matrix inputs = random_matrix(600, kColumns, random);
  add_product(random_matrix(600, 40, random), random_matrix(40, kColumns, random), 1, inputs, runtime);
  InputStatistics statistics{.tokens = inputs.rows(), .hessian = Matrix(kColumns, kColumns)};
  add_product(transposed(inputs), inputs, 1, statistics.hessian, runtime);

  const Matrix original = random_matrix(20, kColumns, random);
  const auto error_after = [&](FunctionRef<void(Floats)> prune) {
    Matrix padded(original.rows(), kColumns + 1);
    const Floats rows = padded.view().slice_columns(0, kColumns);
    for (size_t row = 0; row < rows.rows; ++row) std::ranges::copy(original.row(row), rows.row(row).begin());
    prune(padded);
    for (size_t row = 0; row < rows.rows; ++row) {
      EXPECT_EQ(std::ranges::count(padded.row(row), 0.0F), padded.columns() / 4);
      for (size_t i = 0; i < kColumns; ++i) rows.row(row)[i] -= original.row(row)[i];
    }
    return output_energy(rows, statistics.hessian, runtime);
  };
  const double by_magnitude = error_after([](Floats rows) {
    std::vector<float> keys(rows.columns);
    for (size_t row = 0; row < rows.rows; ++row) {
      std::ranges::transform(rows.row(row), keys.begin(), [](float weight) { return std::abs(weight); });
      slidesparse::prune_row({8}, rows.row(row), keys);
    }
  });
  const slidesparse::Settings settings{.dtype = DType::F32};
  const slidesparse::SparseGpt sparsegpt(settings, statistics, runtime);
  EXPECT_LT(error_after([&](Floats rows) { sparsegpt.prune(rows.slice_columns(0, kColumns)); }),
            by_magnitude / 2);

  statistics.tokens = 10;
  EXPECT_THAT(slidesparse::SparseGpt(settings, statistics, runtime).notes(), Contains(HasSubstr("singular")));
}

TEST_F(SlideSparse, ATiedHeadCanBeIncluded) {
  ModelShape shape = tiny_shape();
  shape.tied = true;
  write_tiny_model(folder / "tied", shape);
  const fs::path output = convert(folder / "tied", {.include = {"lm_head"}});
  EXPECT_FALSE(JsonView::read(output / "config.json").at("tie_word_embeddings").boolean());
  const double error =
      relative_l2(run_model(output, random_tokens(5)), run_model(folder / "tied", random_tokens(5)));
  EXPECT_GT(error, 0.05);
  EXPECT_LT(error, 0.2);
}

TEST_F(SlideSparse, RefusesWrongRecipes) {
  for (const char* preset : {"2:7", "3:8", "0:2", "2:66", "8", "2:4:8", "a:b"}) {
    EXPECT_THAT(converting(dense, {.preset = preset}), fails_with<UsageError>(preset, "2:8"));
  }
  EXPECT_THAT(converting(dense, {.options = {{"--Z", "3"}}}), fails_with<UsageError>("--Z"));
  EXPECT_THAT(converting(dense, {.options = {{"--L", "5"}}}), fails_with<UsageError>("odd"));
  EXPECT_THAT(converting(dense, {.options = {{"--mode", "best"}}}), fails_with<UsageError>("sparsegpt"));
  EXPECT_THAT(converting(dense, {.preset = "2:2", .options = {{"--compress", ""}}}),
              fails_with<UsageError>("--compress"));
  EXPECT_THAT(converting(dense, {.options = {{"--skip-prune", ""}}}), fails_with("would drop a weight"));
  EXPECT_THAT(converting(dense, {.include = {"*embed_tokens"}}), fails_with("only linear"));
  overwrite_value(dense, kDownWeight, 500, NAN);
  EXPECT_THAT(converting(dense, {.options = {{"--bitnet", ""}}}), fails_with("NaN", "row 3"));
}

TEST_F(SlideSparse, RefusesDamagedCheckpoints) {
  const auto running = [](const fs::path& model) { return [=] { run_model(model, random_tokens(1)); }; };
  const fs::path doubled = convert(dense, {});
  overwrite_bytes(doubled, std::string("\0\0\1\0\1\0\0\0", 8));
  EXPECT_THAT(running(doubled), fails_with(kDownWeight, "not a 2:8 slide"));

  const fs::path not_a_number = convert(dense, {.options = {{"--output-dtype", "fp8_e4m3"}}});
  overwrite_bytes(not_a_number, "\x7F");
  EXPECT_THAT(running(not_a_number), fails_with(kDownWeight, "NaN"));

  const fs::path mislabelled = convert(dense, {});
  replace_text(mislabelled / "slidesparse_config.json", "\"L\": 8", "\"L\": 4");
  EXPECT_THAT(running(mislabelled), fails_with("not a 2:4 slide"));
  replace_text(mislabelled / "slidesparse_config.json", "\"L\": 4", "\"L\": 0");
  EXPECT_THAT(running(mislabelled), fails_with("slidesparse_config.json", "even number"));
}

TEST_F(SlideSparse, RefusesWhatUpstreamWritesAndCannotRead) {
  const fs::path output = convert(dense, {});
  fs::remove(output / "conversion_report.json");
  for (const auto& [tensor, reason] : {std::pair{TensorSpec{kDownWeight, DType::U8, {4096}}, "cuSPARSELt"},
                                       {TensorSpec{kDownWeight, DType::I8, {72, 0}}, "sliding at 2:2"}}) {
    save_safetensors(output / "model.safetensors", {tensor}, [](const TensorWriter&) {});
    EXPECT_THAT([&] { inspect(output); }, fails_with(reason, "convert the original model again"));
  }
}

}  // namespace
}  // namespace bitfold::test
