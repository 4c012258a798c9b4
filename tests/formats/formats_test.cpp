// What every preset of every folder format must do. A new line in the format table is covered at once.
#include <cmath>

#include "formats/registry.h"
#include "jobs/compress/compress.h"
#include "jobs/export.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/products.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

std::vector<std::string> all_presets() {
  std::vector<std::string> presets;
  for (const Format* format : all_formats()) {
    if (format->info().name == "gguf") continue;  // which writes no folder, and has gguf_test.cpp
    for (const std::string& preset : format->info().presets) {
      presets.push_back(format->info().name + ":" + preset);
    }
  }
  return presets;
}

/// To the tiny model's logits. Each bit less doubles it, and only presets of fewer than eight name theirs.
double cost_of_rounded_activations(const std::string& preset) {
  if (preset.ends_with("fp8")) return 0.09;  // which keeps four bits of each
  return preset.ends_with("a3") ? 0.55 : preset.ends_with("a4") ? 0.33 : preset.ends_with("a6") ? 0.09 : 0.04;
}

class EveryPreset : public testing::TestWithParam<std::string> {
 protected:
  EveryPreset() {
    ModelShape shape = tiny_shape("qwen2");
    shape.layers = 1;
    if (GetParam().ends_with("a16"))
      std::tie(shape.hidden, shape.intermediate, shape.head_dim) = std::tuple(96, 160, 16);  // whole groups
    write_tiny_model(source, shape);
  }

  std::string method() const { return GetParam().substr(0, GetParam().find(':')); }
  /// At a higher effort, no dry run foresees a budget's widths, and no manifest records its rounding.
  static Options options() {
    return GetParam().ends_with("bit") ? Options{{"--effort", "quick"}} : Options{};
  }
  CompressRequest request() const {
    return {.source = source,
            .destination = {output},
            .method = Method(format_named(method()), GetParam().substr(method().size() + 1), options())};
  }

  const TempFolder folder;
  const fs::path source = folder / "source";
  const fs::path output = folder / "output";
  Runtime runtime;
};

INSTANTIATE_TEST_SUITE_P(Formats, EveryPreset, testing::ValuesIn(all_presets()), [](const auto& test) {
  std::string name = test.param;
  std::ranges::replace_if(name, [](char c) { return std::isalnum(c) == 0; }, '_');
  return name;
});

TEST_P(EveryPreset, TheDryRunPredictsWhatIsWritten) {
  CompressRequest dry = request();
  dry.dry_run = true;
  const Summary planned = compress(dry, runtime, Reporter::silent()).summary;
  EXPECT_FALSE(fs::exists(output));

  compress_to(source, output, GetParam(), {}, options());
  const Summary written = inspect(output);
  EXPECT_EQ(written.compressed.method, method());
  EXPECT_EQ(written.compressed.modules.size(), 7);
  EXPECT_EQ(written.compressed.weight_count(), planned.compressed.weight_count());
  EXPECT_EQ(written.compressed.bits_per_weight(), planned.compressed.bits_per_weight());
  EXPECT_EQ(written.size_bytes, planned.size_bytes);
  EXPECT_EQ(written.dense.size(), planned.dense.size());
  EXPECT_EQ(bytes_of(output / "tokenizer.json"), bytes_of(source / "tokenizer.json"));
}

TEST_P(EveryPreset, LikeAndOtherThreadCountsGiveTheSameBytes) {
  compress_to(source, output, GetParam(), {.threads = 1}, options());
  const JsonView manifest = read_manifest(output);
  ASSERT_EQ(describe_manifest(manifest).method, method());
  Runtime three_threads({.threads = 3});
  compress({.source = source,
            .destination = {folder / "again"},
            .method = Method(format_named(method()), "", options()),
            .recipe = {.like = manifest},
            .calibration = {.tokens = 256}},
           three_threads, Reporter::silent());
  EXPECT_TRUE(bytes_of(output / "model.safetensors") == bytes_of(folder / "again/model.safetensors"));
}

TEST_P(EveryPreset, TunedLayersFollowExactOnesOnEveryInstructionSet) {
  compress_to(source, output, GetParam(), {}, options());
  const Checkpoint checkpoint(output);
  const std::unique_ptr<Reader> reader = open_reader(checkpoint);
  std::mt19937 random(5);
  std::vector<CodedMatrix> projections;
  for (const std::string name : {"q_proj", "k_proj", "v_proj"}) {
    const std::string module = "model.layers.0.self_attn." + name;
    projections.push_back(runnable(*reader, *reader->find(module), checkpoint.at(module + ".bias").floats()));
  }
  Runtime exact_runtime({.exact = true});
  const LinearPtr exact = make_linear(projections, exact_runtime);

  for (const Isa isa : available_isas()) {
    Runtime tuned_runtime({.isa = isa});
    const LinearPtr tuned = make_linear(projections, tuned_runtime);
    for (const size_t tokens : {1, 3, 23}) {
      const Matrix x = random_matrix(tokens, exact->in_features(), random);
      Matrix expected(tokens, exact->out_features());
      Matrix actual(tokens, exact->out_features());
      std::ranges::fill(actual.values(), NAN);
      exact->apply(x, expected);
      tuned->apply(x, actual);
      EXPECT_LT(relative_l2(actual, expected), 0.01) << isa_name(isa) << ", " << tokens << " tokens";
    }
  }
}

TEST_P(EveryPreset, ExportGivesADenseModelNearTheSource) {
  CompressRequest unfolded = request();
  unfolded.calibration = {.tokens = 256, .folds = false};
  compress(unfolded, runtime, Reporter::silent());
  export_dense(output, {folder / "dense"}, DType::F32, runtime, Reporter::silent());
  EXPECT_EQ(inspect(folder / "dense").compressed.method, "dense");

  const Checkpoint original(source);
  const Checkpoint exported(folder / "dense");
  EXPECT_EQ(exported.tensors().size(), original.tensors().size());
  for (const Tensor& tensor : original.tensors()) {
    const std::vector<float> before = tensor.floats();
    const std::vector<float> after = exported.at(tensor.name).expect_shape(tensor.shape).floats();
    // Unrelated weights would be 1.4 away; the coarsest presets are about 0.4.
    EXPECT_LE(relative_l2({after.data(), 1, after.size()}, {before.data(), 1, before.size()}),
              tensor.name.ends_with("proj.weight") ? 0.6 : 0)
        << tensor.name;
  }
  const std::vector<Token> tokens = random_tokens(9);
  const Matrix expected = run_model(folder / "dense", tokens, {.exact = true});
  const auto distance = [&](const RuntimeOptions& options) {
    return relative_l2(run_model(output, tokens, options), expected);
  };
  // An export has the same weights, but does not round activations.
  const Checkpoint compressed(output);
  const auto unrounded =
      open_reader(compressed)->takes_activation_bits() ? std::optional<size_t>(16) : std::nullopt;
  EXPECT_LT(distance({.exact = true, .activation_bits = unrounded}), 1e-5);
  EXPECT_LT(distance({.activation_bits = unrounded}), 0.035);
  EXPECT_LT(distance({}), cost_of_rounded_activations(GetParam()));
}

TEST_P(EveryPreset, RefusesWeightsThatAreNotFiniteAndLeavesNoOutput) {
  overwrite_value(source, "model.layers.0.mlp.down_proj.weight", 500, INFINITY);
  EXPECT_THAT([&] { compress_to(source, output, GetParam(), {}, options()); }, fails_with("source", "NaN"));
  EXPECT_FALSE(fs::exists(output));
}

}  // namespace
}  // namespace bitfold::test
