// What every method does with sources and options beyond a plain Llama. tests/interop/test_loaders.py gives
// the results to other tools.
#include "base/json/json.h"
#include "containers/loaded_names.h"
#include "formats/config_keys.h"
#include "formats/registry.h"
#include "jobs/compress/compress.h"
#include "jobs/export.h"
#include "support/asked.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr std::array kMethods = {"quanto", "orbitquant", "slidesparse", "vptq"};

class AnyModel : public testing::Test {
 protected:
  fs::path fresh_path() { return folder / std::to_string(paths++); }

  fs::path model_of(const ModelShape& shape = tiny_shape()) {
    const fs::path path = fresh_path();
    write_tiny_model(path, shape);
    return path;
  }

  fs::path checkpoint_of(const std::vector<TensorSpec>& tensors, const std::string& config = {}) {
    const fs::path path = fresh_path();
    fs::create_directory(path);
    save_safetensors(path / "model.safetensors", tensors, [&](const TensorWriter& writer) {
      for (const TensorSpec& tensor : tensors) {
        if (is_dense_float(tensor.dtype))
          writer.write_floats(tensor.name, 0, std::vector(tensor.elements(), 0.5F));
      }
    });
    if (!config.empty()) write_text(path / "config.json", config);
    return path;
  }

  /// Writes to a new `output`.
  Summary run(const fs::path& source, const std::string& method, const Asked& asked = {},
              bool dry_run = false) {
    output = fresh_path();
    return compress({.source = source,
                     .destination = {output},
                     .method = asked.method(method),
                     .recipe = asked.recipe(),
                     .calibration = {.tokens = 128},
                     .dry_run = dry_run},
                    runtime, Reporter::silent())
        .summary;
  }

  Description plan(const fs::path& source, const std::string& method, const Asked& asked = {}) {
    return run(source, method, asked, true).compressed;
  }

  auto planning(const fs::path& source, const std::string& method, const Asked& asked = {}) {
    return [=, this] { plan(source, method, asked); };
  }

  auto exporting(const fs::path& model) {
    return [=, this] { export_dense(model, {fresh_path()}, {}, runtime, Reporter::silent()); };
  }

  /// As a compressed-tensors model, with none of SlideSparse's files.
  fs::path w8a8_model() {
    run(model_of(), "slidesparse", {.preset = "2:2"});
    for (const std::string& name : format_named("slidesparse").info().own_files) fs::remove(output / name);
    fs::remove(output / "SHA256SUMS");
    return output;
  }

  const TempFolder folder;
  Runtime runtime;
  size_t paths = 0;
  fs::path output;
};

TEST_F(AnyModel, LikeRepeatsAnExclusionOnTheSameModelOnly) {
  ModelShape deeper = tiny_shape();
  deeper.layers = 3;
  const fs::path source = model_of();
  const fs::path other = model_of(deeper);
  for (const std::string method : {"quanto", "slidesparse", "vptq"}) {
    for (const char* excluded : {"*down_proj", "*.layers.1.*"}) {
      const Asked asked{.preset = method == "vptq" ? "v2-k4" : "", .exclude = {excluded}};
      const size_t count = run(source, method, asked).compressed.modules.size();
      const Asked like{.like = read_manifest(output)};
      EXPECT_EQ(plan(source, method, like).modules.size(), count) << method << ' ' << excluded;
      EXPECT_EQ(plan(other, method, like).modules.size(), 21) << method << ' ' << excluded;
    }
  }
}

TEST_F(AnyModel, DtypeCastsWhatStaysDenseAndTheConfigSaysSo) {
  ModelShape shape = tiny_shape("qwen2");
  shape.dtype = DType::F32;
  const fs::path source = model_of(shape);
  for (const char* method : kMethods) {
    const uint64_t wide_bytes = *run(source, method, {}, true).size_bytes;
    const Summary summary = run(source, method, {.dtype = DType::F16});
    EXPECT_LT(summary.size_bytes, wide_bytes);
    EXPECT_EQ(summary.dense.front().dtype, DType::F16);
    const Checkpoint written(output);
    EXPECT_EQ(written.weight_file_bytes(), summary.size_bytes);
    EXPECT_THAT(read_text(output / "config.json"), HasSubstr(R"(dtype": "float16")"));
    for (const Tensor& tensor : written.tensors()) EXPECT_NE(tensor.dtype, DType::F32) << tensor.name;
  }
}

TEST_F(AnyModel, DtypeRefusesAValueThatItCannotHold) {
  for (const char* tensor : {"model.norm.weight", "model.layers.0.mlp.up_proj.weight"}) {
    const fs::path source = model_of();
    overwrite_value(source, tensor, 3, 1e9F);
    for (const char* method : {"quanto", "slidesparse"}) {
      EXPECT_THAT([&] { run(source, method, {.dtype = DType::F16}); }, fails_with(tensor, "cannot hold"));
      EXPECT_FALSE(fs::exists(output));
    }
  }
}

TEST_F(AnyModel, QuantoGivesEveryScaleOfAMixedModelOneType) {
  run(checkpoint_of({{"wi.weight", DType::F16, {16, 8}}, {"wo.weight", DType::F32, {8, 8}}},
                    R"({"model_type": "t5"})"),
      "quanto");
  const Checkpoint written(output);
  EXPECT_EQ(written.at("wo.weight._scale").dtype, DType::F16);
  EXPECT_EQ(written.config()->at("dtype").string(), "float16");
}

TEST_F(AnyModel, ThePlanRefusesWhatNoLoaderWouldTake) {
  const fs::path gpt2 =
      checkpoint_of({{"wte.weight", DType::F32, {9, 8}}, {"h.0.mlp.c_fc.weight", DType::F32, {8, 32}}},
                    R"({"model_type": "gpt2"})");
  const fs::path t5 =
      checkpoint_of({{"shared.weight", DType::F32, {9, 8}}, {"wi.weight", DType::F32, {8, 8}}},
                    R"({"model_type": "t5", "architectures": ["T5ForConditionalGeneration"]})");
  for (const char* method : kMethods) {
    EXPECT_THAT(planning(gpt2, method, {.include = {"wte"}}), fails_with("wte")) << method;
    EXPECT_THAT(planning(t5, method, {.include = {"lm_head"}}), fails_with("lm_head", "untied")) << method;
  }
  EXPECT_THAT(planning(gpt2, "quanto", {.include = {"h.*"}}), fails_with("c_fc", "conv1d", "orbitquant"));
}

TEST_F(AnyModel, QuantoLeavesDenseWhatUpstreamCannotLoadOnACpu) {
  const fs::path source =
      checkpoint_of({{"body.weight", DType::BF16, {16, 256}}, {"score.weight", DType::BF16, {2, 256}}});
  EXPECT_EQ(plan(source, "quanto", {.preset = "qint4"}).find("score"), nullptr);
  EXPECT_THAT(plan(source, "quanto", {.preset = "qint4", .include = {"score"}}).notes,
              Contains(HasSubstr("load_into")));
}

TEST_F(AnyModel, RuinousSettingsGetANote) {
  const fs::path source = model_of();
  const auto warns = Contains(HasSubstr("ruins"));
  for (const auto& [method, preset] :
       {std::pair{"quanto", "qint2"}, {"orbitquant", "w2a4"}, {"slidesparse", "2:4"}}) {
    EXPECT_THAT(plan(source, method, {.preset = preset}).notes, warns) << method;
    EXPECT_THAT(plan(source, method).notes, Not(warns)) << method;
  }
}

TEST_F(AnyModel, NoManifestHoldsAPath) {
  const fs::path source = model_of();
  const auto expect_no_path = [&] {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(output)) {
      if (!entry.is_regular_file()) continue;
      EXPECT_THAT(bytes_of(entry.path()), Not(HasSubstr(folder.path().filename().string()))) << entry.path();
    }
  };
  for (const char* method : kMethods) {
    run(source, method);
    expect_no_path();
  }
  run(source, "orbitquant", {.options = {{"--layout", "artifact"}}});
  expect_no_path();
}

TEST_F(AnyModel, W8A8IsReadUnderItsOlderKey) {
  const fs::path source = w8a8_model();
  const Matrix expected = run_model(source, random_tokens(5));
  edit_config(source, [](Json& config) {
    Json quantization = config["quantization_config"];
    quantization["quantization_status"] = "frozen";
    erase_quantization(config);
    config["compression_config"] = quantization;
  });
  EXPECT_EQ(relative_l2(run_model(source, random_tokens(5)), expected), 0);
  EXPECT_THAT(planning(source, "quanto"), fails_with("already compressed"));

  run(source, "slidesparse");
  const JsonView config = JsonView::read(output / "config.json");
  EXPECT_EQ(config.at("quantization_config").at("quantization_status").string(), "compressed");
  EXPECT_FALSE(config.has("compression_config"));

  export_dense(source, {folder / "dense"}, {}, runtime, Reporter::silent());
  EXPECT_EQ(inspect(folder / "dense").compressed.method, "dense");
  EXPECT_EQ(Checkpoint(folder / "dense").at("model.layers.0.mlp.up_proj.weight").dtype, DType::BF16);
}

TEST_F(AnyModel, NoQuantizedSourcePassesForDense) {
  const fs::path w8a8 = w8a8_model();
  edit_config(w8a8,
              [](Json& config) { config["quantization_config"]["transform_config"] = {{"groups", 1}}; });
  EXPECT_THAT(exporting(w8a8), fails_with("transform_config"));
  edit_config(w8a8, [](Json& config) { erase_quantization(config); });
  EXPECT_THAT(exporting(w8a8), fails_with("_proj.weight", "I8 codes"));

  const TensorSpec dense{"a.weight", DType::F32, {8, 8}};
  for (const char* config :
       {R"({"quantization": {"bits": 4}})", R"({"text_config": {"quantization_config": {}}})"}) {
    EXPECT_THAT(exporting(checkpoint_of({dense}, config)), fails_with("it is quantized"));
  }
  const TensorSpec float8{"b.weight", DType::F8_E4M3, {8, 8}};
  EXPECT_THAT(planning(checkpoint_of({dense, {"b.qweight", DType::I32, {8, 8}}}), "quanto"),
              fails_with("b.qweight"));
  EXPECT_THAT(exporting(checkpoint_of({float8, {"b.weight_scale_inv", DType::F32, {}}})),
              fails_with("b.weight", "codes"));
  EXPECT_NO_THROW(inspect(checkpoint_of({float8, {"attn.bias", DType::U8, {1, 1, 8, 8}}})));
}

TEST_F(AnyModel, BitNetRelabelledAsLlamaIsRefused) {
  run(model_of(tiny_shape("bitnet")), "slidesparse", {.preset = "2:2"});
  edit_config(output, [](Json& config) {
    config.update({{"model_type", "llama"}, {"hidden_act", "silu"}});
    config["quantization_config"]["quantization_status"] = "frozen";
  });
  EXPECT_THAT(exporting(output), fails_with("BitNet relabelled"));

  // A second conversion's report lists no sub-norms.
  Json report = JsonView::read(output / "conversion_report.json").value();
  report["files"][0]["skipped"] = Json::array();
  report["input_dir"] = "checkpoints/BitNet-2B-INT8";
  write_json(output / "conversion_report.json", report);
  EXPECT_THAT(exporting(output), fails_with("BitNet relabelled"));
}

TEST_F(AnyModel, AGroupedConvolutionIsNeverTakenForAMatrix) {
  const auto upstreams = [&](const std::string& module, const Shape& shape) {
    run(checkpoint_of({{module + ".weight", DType::F32, shape}, {module + ".bias", DType::F32, {shape[0]}}}),
        "quanto", {.preset = "qint4"});
    EXPECT_EQ(inspect(output).compressed.modules[0].dense_shape, shape);
    for (const char* name : {"quanto_shapes.json", "SHA256SUMS"}) fs::remove(output / name);
    return output;
  };
  EXPECT_THAT(exporting(upstreams("down.0", {4, 64, 3, 3})), fails_with("quanto_shapes.json"));
  EXPECT_THAT(exporting(upstreams("conv_shortcut", {4, 256, 1, 1})), fails_with("quanto_shapes.json"));
  EXPECT_NO_THROW(exporting(upstreams("attention.query", {4, 576}))());
}

TEST_F(AnyModel, AModuleHasANameForEachWayToLoadIt) {
  const Checkpoint vit(checkpoint_of({{"a.weight", DType::F32, {2, 2}}}, R"({"model_type": "vit"})"));
  EXPECT_THAT(names_in_memory(vit, "vit.encoder.layer.3.output.dense"),
              ElementsAre("vit.encoder.layer.3.output.dense", "encoder.layer.3.output.dense",
                          "vit.layers.3.mlp.fc2", "layers.3.mlp.fc2"));
  EXPECT_EQ(loaded_name(vit, "vit.layers.3.mlp.fc2.bias"), "vit.layers.3.mlp.fc2.bias");
}

}  // namespace
}  // namespace bitfold::test
