// Each test damages a sound checkpoint in several ways at once, and expects exactly those problems.
#include "jobs/verify/verify.h"

#include <cmath>
#include <cstring>

#include <fmt/core.h>

#include "base/files/sha256.h"
#include "base/json/json.h"
#include "formats/quanto/shapes.h"
#include "formats/registry.h"
#include "formats/vptq/layout.h"
#include "jobs/compress/compress.h"
#include "jobs/export.h"
#include "support/asked.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

using testing::IsEmpty;
using testing::UnorderedElementsAre;

template <class... Parts>
auto says(const Parts&... parts) {
  return testing::AllOf(testing::_, testing::HasSubstr(parts)...);
}

std::string projection(size_t layer, const std::string& name) {
  return fmt::format("model.layers.{}.{}.{}_proj", layer, name.size() == 1 ? "self_attn" : "mlp", name);
}

/// The tensors of a checkpoint, to be edited and saved again.
class Tensors {
 public:
  Tensors() = default;
  explicit Tensors(const fs::path& folder) {
    const Checkpoint checkpoint(folder);
    for (const Tensor& tensor : checkpoint.tensors()) {
      all_[tensor.name] = {tensor, {tensor.bytes().begin(), tensor.bytes().end()}};
    }
  }

  void add(const TensorSpec& spec) { all_[spec.name] = {spec, std::vector<std::byte>(spec.byte_size())}; }
  void scale(const std::string& name, float factor) {
    auto& [spec, bytes] = all_.at(name);
    std::vector<float> values(spec.elements());
    widen(spec.dtype, bytes.data(), values);
    for (float& value : values) value *= factor;
    narrow(spec.dtype, values, bytes.data());
  }
  void remove(const std::string& name) { ASSERT_EQ(all_.erase(name), 1) << name; }
  /// Doubles the last axis.
  void misshape(const std::string& name) {
    TensorSpec spec = all_.at(name).spec;
    spec.shape.back() *= 2;
    add(spec);
    std::ranges::fill(all_.at(name).bytes, std::byte{1});
  }
  template <class T>
  void put(const std::string& name, size_t first, const std::vector<T>& values) {
    std::memcpy(&all_.at(name).bytes.at(first * sizeof(T)), values.data(), values.size() * sizeof(T));
  }
  void put_float(const std::string& name, float value) {
    narrow(all_.at(name).spec.dtype, {&value, 1}, all_.at(name).bytes.data());
  }

  void save(const fs::path& folder, uint64_t shard_bytes = kMaxShardBytes) const {
    std::vector<std::vector<TensorSpec>> groups;
    groups.reserve(all_.size());
    for (const auto& [name, tensor] : all_) groups.push_back({tensor.spec});
    fs::create_directories(folder);
    fs::remove(folder / "model.safetensors");
    const TensorWriter writer(folder, pack_shards(groups, "model", shard_bytes), "model");
    for (const auto& [name, tensor] : all_) writer.write_bytes(name, 0, tensor.bytes);
  }

 private:
  struct Stored {
    TensorSpec spec;
    std::vector<std::byte> bytes;
  };
  std::map<std::string, Stored> all_;
};

class Verify : public testing::Test {
 protected:
  Verify() { write_tiny_model(source); }

  /// Leaves a sound checkpoint in `model`.
  Tensors compressed(const std::string& method, const Asked& asked = {}) {
    fs::remove_all(model);
    compress({source, {model}, asked.method(method), asked.recipe(), {.tokens = 128}}, runtime,
             Reporter::silent());
    EXPECT_THAT(problems(), IsEmpty());
    return Tensors(model);
  }
  Tensors dense() const {
    fs::copy(source, model);
    return Tensors(model);
  }

  void edit_json(const std::string& file, FunctionRef<void(Json&)> edit) const {
    Json json = JsonView::read(model / file).value();
    edit(json);
    write_json(model / file, json);
  }

  Verification verified(const std::optional<fs::path>& original = {}) {
    return verify(model, original, runtime, Reporter::silent());
  }
  std::vector<std::string> problems() { return verified().problems; }
  /// As if another tool had written them: with no checksums to give the damage away.
  std::vector<std::string> problems(const Tensors& damaged) {
    fs::remove(model / kChecksumsFile);
    damaged.save(model);
    return problems();
  }

  const TempFolder folder;
  const fs::path source = folder / "source";
  const fs::path model = folder / "model";
  Runtime runtime{{.threads = 2}};
};

class VerifyEveryFormat : public Verify, public testing::WithParamInterface<std::string> {};

INSTANTIATE_TEST_SUITE_P(Formats, VerifyEveryFormat,
                         testing::Values("quanto", "orbitquant", "slidesparse", "vptq",
                                         "compressed-tensors:w8a8"),
                         [](const auto& test) { return test.param.substr(0, test.param.find('-')); });

TEST_P(VerifyEveryFormat, ListsMissingMisshapenExtraAndNonFiniteTensorsTogether) {
  Tensors tensors = compressed(GetParam());
  const Verification sound = verified(source);
  EXPECT_THAT(sound.problems, IsEmpty());
  ASSERT_EQ(sound.errors.size(), 14);
  EXPECT_TRUE(std::ranges::is_sorted(sound.errors, std::greater{}, &WeightError::relative_error));
  EXPECT_GT(sound.errors.back().relative_error, 0.001);

  const Description description = inspect(model).compressed;
  const auto part_of = [&](const std::string& module, bool is_float) {
    const std::vector<TensorSpec>& parts = description.find(module)->tensors;
    return std::ranges::find(parts, is_float, [](const auto& part) { return is_dense_float(part.dtype); })
        ->name;
  };
  const std::string no_codes = part_of(projection(0, "q"), false);
  const std::string no_scales = part_of(projection(0, "k"), true);
  const std::string wide_scales = part_of(projection(0, "up"), true);
  const std::string bad_scales = part_of(projection(1, "down"), true);
  const std::string stray = projection(1, "v") + ".stray";
  tensors.remove(no_codes);
  tensors.remove(no_scales);
  tensors.misshape(wide_scales);
  tensors.put_float(bad_scales, NAN);
  tensors.add({stray, DType::F32, {3}});
  tensors.remove("model.norm.weight");
  EXPECT_THAT(problems(tensors),
              UnorderedElementsAre(says(no_codes, "missing"), says(no_scales, "missing"),
                                   says(wide_scales, "has shape"), says(bad_scales, "NaN"),
                                   says(stray, "extra"), says("model.norm.weight", "missing")));
  EXPECT_THAT([&] { inspect(model); }, fails_with("missing"));
}

TEST_F(Verify, ADenseModelIsHeldToItsConfig) {
  Tensors tensors = dense();
  EXPECT_THAT(problems(), IsEmpty());
  tensors.remove("model.layers.0.input_layernorm.weight");
  tensors.remove("model.layers.0.post_attention_layernorm.weight");
  tensors.misshape(projection(0, "o") + ".weight");
  tensors.add({projection(2, "q") + ".weight", DType::BF16, {4, 4}});
  tensors.put_float("lm_head.weight", INFINITY);
  EXPECT_THAT(problems(tensors),
              UnorderedElementsAre(says("0.input_layernorm", "missing"), says("0.post_attention", "missing"),
                                   says("o_proj", "has shape"), says("layers.2", "extra"),
                                   says("layers.2", "all zeros"), says("lm_head", "infinity")));
}

TEST_F(Verify, EveryFloatTypeIsScannedToItsLastElement) {
  Tensors tensors;
  const auto add = [&]<class Bits>(DType dtype, Bits largest, Bits not_finite) {
    for (const std::string name : {"sound", "damaged"}) {
      const TensorSpec spec{name + std::string(dtype_name(dtype)), dtype, {3, 3000}};
      tensors.add(spec);
      tensors.put(spec.name, 8999, std::vector{name == "sound" ? largest : not_finite});
    }
  };
  add(DType::F64, 1e308, double{NAN});
  add(DType::F32, 3e38F, -INFINITY);
  add(DType::BF16, uint16_t{0x7F7F}, uint16_t{0xFFC0});
  add(DType::F16, uint16_t{0x7BFF}, uint16_t{0x7C00});
  add(DType::F8_E4M3, uint8_t{0x7E}, uint8_t{0xFF});
  add(DType::F8_E5M2, uint8_t{0x7B}, uint8_t{0x7C});
  add(DType::F8_E4M3FNUZ, uint8_t{0xFF}, uint8_t{0x80});
  EXPECT_THAT(problems(tensors), testing::AllOf(testing::SizeIs(7), testing::Each(says("damaged", "row 2"))));
}

TEST_F(Verify, DamagedShardsDoNotHideTheOthers) {
  Tensors tensors = dense();
  tensors.put_float("model.norm.weight", NAN);
  tensors.save(model, 60'000);
  const std::vector<fs::path> shards = Checkpoint(model).weight_files();
  fs::remove(shards[0]);
  fs::resize_file(shards[1], 2000);
  EXPECT_THAT(problems(),
              testing::IsSupersetOf(std::vector<testing::Matcher<std::string>>{
                  says(shards[0].string(), "missing"), says(shards[1].string()), says("model.norm", "NaN")}));
}

TEST_F(Verify, WhatDoesNotOpenIsAProblemToo) {
  compressed("orbitquant");
  write_text(model / "config.json", "{");
  EXPECT_THAT(problems(), UnorderedElementsAre(says("config.json", "not valid JSON")));
  EXPECT_FALSE(verified().method);
}

TEST_F(Verify, TheSourceRanksLayersAndShowsWhatAnUnknownModelLacks) {
  Tensors tensors = dense();
  fs::remove(model / "config.json");
  tensors.remove("model.norm.weight");
  tensors.add({projection(1, "k") + ".weight", DType::BF16, {40, 72}});
  tensors.put_float(projection(0, "q") + ".weight", 1);
  EXPECT_THAT(problems(tensors), UnorderedElementsAre(says("k_proj", "all zeros")));
  const Verification result = verified(source);
  EXPECT_THAT(result.problems, UnorderedElementsAre(says("model.norm.weight", "missing"),
                                                    says("k_proj", "differs"), says("q_proj", "differs")));
  ASSERT_EQ(result.errors.size(), 2);
  EXPECT_EQ(result.errors[0].name, projection(1, "k") + ".weight");
  EXPECT_DOUBLE_EQ(result.errors[0].relative_error, 1);
}

TEST_P(VerifyEveryFormat, ZerosAreAProblemUnlessTheSourceHasThem) {
  Tensors tensors(source);
  tensors.scale(projection(1, "o") + ".weight", 0);
  tensors.scale("model.norm.weight", 0);
  tensors.save(source);
  compress({source, {model}, Asked{}.method(GetParam()), {}, {.tokens = 128}}, runtime, Reporter::silent());
  EXPECT_THAT(problems(), UnorderedElementsAre(says("o_proj", "all zeros"), says("model.norm", "all zeros")));
  EXPECT_THAT(verified(source).problems, IsEmpty());
}

TEST_F(Verify, TheSourceShowsWhatCompressionDoesNotExplain) {
  Tensors tensors = compressed("quanto");
  tensors.put(projection(0, "q") + ".weight._data", 5 * 72, std::vector<int8_t>(72));
  tensors.scale(projection(0, "k") + ".weight._scale", 0.5F);
  tensors.put_float("model.norm.weight", 2);
  tensors.add({projection(0, "v") + ".bias", DType::BF16, {40}});
  EXPECT_THAT(problems(tensors), IsEmpty());
  EXPECT_THAT(verified(source).problems,
              UnorderedElementsAre(says("q_proj", "row 5"), says("k_proj", "relative error 0.50"),
                                   says("model.norm", "differs"), says("v_proj.bias", "not in the source")));
}

TEST_F(Verify, AnExportIsACopyOfWhatItDecoded) {
  compressed("quanto");
  export_dense(model, {folder / "dense"}, DType::F16, runtime, Reporter::silent());
  EXPECT_THAT(verify(folder / "dense", model, runtime, Reporter::silent()).problems, IsEmpty());
}

TEST_F(Verify, SideFilesThatAreBrokenOrLostAreProblems) {
  compressed("quanto");
  write_text(model / "chat_template.jinja", "{% for message in messages %}");
  edit_json("tokenizer.json", [](Json& json) { json["model"]["vocab"] = 1; });
  edit_json("config.json", [](Json& json) { json["hidden_size"] = "wide"; });
  EXPECT_THAT(problems(), UnorderedElementsAre(says("config.json", "hidden_size")));
  edit_json("config.json", [](Json& json) { json["hidden_size"] = 72; });
  EXPECT_THAT(problems(), UnorderedElementsAre(says("tokenizer.json"), says("chat_template.jinja")));
  fs::remove(model / "tokenizer.json");
  EXPECT_THAT(problems(), UnorderedElementsAre(says("tokenizer.json", "missing")));
}

TEST_F(Verify, WhatBitfoldCannotRunIsNoDamage) {
  dense();
  edit_json("config.json", [](Json& json) { json["hidden_act"] = "mish"; });
  EXPECT_THAT(problems(), IsEmpty());
  EXPECT_THAT(verified().notes, testing::Contains(says("mish")));
}

TEST_F(Verify, AConfigIsComparedWithTheSourcesByWhatItMeans) {
  compressed("quanto");
  edit_json("config.json", [](Json& json) { json["mlp_bias"] = false; });
  EXPECT_THAT(verified(source).problems, UnorderedElementsAre(says("config.json", "mlp_bias")));
  fs::remove(model / kChecksumsFile);  // another tool may spell out defaults
  EXPECT_THAT(verified(source).problems, IsEmpty());
  edit_json("config.json", [](Json& json) { json["rope_scaling"] = {{"type", "linear"}, {"factor", 2}}; });
  EXPECT_THAT(verified(source).problems, UnorderedElementsAre(says("config.json")));
}

TEST_F(Verify, OrbitQuantWithTheWrongSeedShowsOnlyAgainstItsSource) {
  compressed("orbitquant");
  edit_json("config.json", [](Json& json) { json["quantization_config"]["rotation_seed"] = 1; });
  EXPECT_THAT(problems(), UnorderedElementsAre(says("rotation_seed", "differs")));
  for (const char* file : {"orbitquant_manifest.json", kChecksumsFile}) fs::remove(model / file);
  EXPECT_THAT(problems(), IsEmpty());
  EXPECT_THAT(verified(source).problems,
              testing::AllOf(testing::SizeIs(14), testing::Each(says("further from"))));
}

TEST_F(Verify, OrbitQuantWidthsAndNormsWithAndWithoutAManifest) {
  Tensors tensors = compressed("orbitquant");
  tensors.misshape(projection(0, "q") + ".packed_weight_indices");  // as long as 8 bits make it
  tensors.put_float(projection(0, "k") + ".row_norms", -1);
  tensors.remove(projection(1, "q") + ".packed_weight_indices");
  tensors.remove(projection(1, "k") + ".row_norms");
  const auto all_four = UnorderedElementsAre(
      says("0.self_attn.q_proj", "has shape"), says("0.self_attn.k_proj", "negative"),
      says("q_proj.packed_weight_indices is missing"), says("k_proj.row_norms is missing"));
  EXPECT_THAT(problems(tensors), all_four);
  fs::remove(model / "orbitquant_manifest.json");
  EXPECT_THAT(problems(), all_four);
}

TEST_F(Verify, AnArtifactHasChecksums) {
  Tensors tensors = compressed("orbitquant", {.options = {{"--layout", "artifact"}}});
  EXPECT_GE(verified().checksum_count, 9);
  tensors.put<uint8_t>(projection(0, "q") + ".packed_weight_indices", 0, {1, 2, 3, 4});
  fs::remove(model / "prompts.json");
  write_text(model / kChecksumsFile, read_text(model / kChecksumsFile) + "00  ../source/config.json\n");
  const auto changed = says("model.safetensors", "SHA-256");
  const auto gone = says("prompts.json", "missing");
  tensors.save(model);
  EXPECT_THAT(problems(), UnorderedElementsAre(changed, gone, says("../source", "not a file inside")));
  fs::remove(model / kChecksumsFile);
  EXPECT_THAT(problems(), UnorderedElementsAre(changed, gone, says("needs its SHA256SUMS")));
}

TEST_F(Verify, QuantoListsEachTensorOfAModuleAndWhatItsMapLeavesOut) {
  Tensors tensors = compressed("quanto", {.preset = "qint4", .options = {{"--activations", "qint8"}}});
  for (const char* suffix : {".weight._data._data", ".weight._scale", ".weight._shift"}) {
    tensors.remove(projection(0, "q") + suffix);
  }
  tensors.remove(projection(0, "k") + ".input_scale");
  tensors.misshape(projection(0, "k") + ".weight._shift");
  edit_json("quanto_qmap.json", [](Json& map) { map[projection(1, "v")]["weights"] = "qint2"; });
  EXPECT_THAT(problems(tensors),
              UnorderedElementsAre(says("_data is missing"), says("weight._scale is missing"),
                                   says("_shift is missing"), says("input_scale is missing"),
                                   says("_shift has shape"), says("v_proj", "has shape")));
}

TEST_F(Verify, AQuantoModuleWhoseShapeIsNotRecordedIsSound) {
  fs::remove_all(source);
  write_random_tensors(source, {{"mixer.weight", DType::BF16, {16, 256}}});
  compressed("quanto", {.preset = "qint4"});
  for (const char* file : {quanto::kShapesFile, kChecksumsFile}) fs::remove(model / file);
  ASSERT_EQ(inspect(model).compressed.modules.at(0).dense_shape, (Shape{32, 128}));
  const Verification result = verified(source);
  EXPECT_THAT(result.problems, IsEmpty());
  EXPECT_NEAR(result.errors.at(0).relative_error, 0.1, 0.05);
}

TEST_F(Verify, SlideSparsePatterns) {
  Tensors tensors = compressed("slidesparse");
  tensors.put<int8_t>(projection(0, "q") + ".weight", 0, {1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0});
  tensors.put<int8_t>(projection(0, "k") + ".weight", 0, {0, 0, 1, 0, 1, 0, 0, 0});  // one column, twice
  EXPECT_THAT(problems(tensors),
              UnorderedElementsAre(says("q_proj", "more than two"), says("k_proj", "not a 2:8 slide")));

  tensors = compressed("slidesparse", {.options = {{"--skip-slide", ""}, {"--bitnet", ""}}});
  tensors.put<int8_t>(projection(0, "q") + ".weight", 0, {1, 1, 1, 1, 1, 1, 1});
  tensors.put<int8_t>(projection(0, "k") + ".weight", 72, {0, 0, 0, 0, 0, 0, 0, 5});
  edit_json("conversion_report.json", [](Json& json) { json["config"]["L"] = 6; });
  EXPECT_THAT(problems(tensors),
              UnorderedElementsAre(says("q_proj", "not 2:8 sparse"), says("k_proj", "row, 1,", "ternary"),
                                   says("another pattern")));
}

TEST_F(Verify, CompressedTensorsAndBitNet) {
  Tensors tensors = compressed("slidesparse", {.preset = "2:2"});
  for (const char* manifest : {"conversion_report.json", "slidesparse_config.json"}) {
    fs::remove(model / manifest);
  }
  EXPECT_EQ(verified().method, "compressed-tensors");
  tensors.remove(projection(0, "q") + ".weight_scale");
  tensors.put_float(projection(0, "k") + ".weight_scale", INFINITY);
  EXPECT_THAT(problems(tensors),
              UnorderedElementsAre(says("q_proj.weight_scale", "missing"), says("k_proj", "infinity")));

  tensors = Tensors(source);
  edit_json("config.json", [](Json& json) { json["quantization_config"] = {{"quant_method", "bitnet"}}; });
  for (const std::string name : {"k", "v"}) {
    tensors.add({projection(0, name) + ".weight", DType::U8, {10, 72}});
    tensors.add({projection(0, name) + ".weight_scale", DType::BF16, {1}});
    tensors.put_float(projection(0, name) + ".weight_scale", 2);
  }
  EXPECT_THAT(problems(tensors), IsEmpty());
  EXPECT_EQ(verified().method, "bitnet");
  tensors.put<uint8_t>(projection(0, "k") + ".weight", 0, {3});
  tensors.put_float(projection(0, "v") + ".weight_scale", 0);
  EXPECT_THAT(problems(tensors),
              UnorderedElementsAre(says("k_proj", "not packed ternary"), says("v_proj", "is zero")));
}

TEST_F(Verify, VptqIndicesAndPermutations) {
  const vptq::Layout layout{.rows = 8, .columns = 4, .codec = {4, 32768}, .permuted = true, .packed = false};
  Tensors tensors;
  for (TensorSpec spec : layout.tensors("proj", DType::BF16)) {
    if (spec.dtype == DType::I16) spec.dtype = DType::F16;
    tensors.add(spec);
  }
  tensors.put<int64_t>("proj.perm", 0, {3, 1, 0, 2});
  tensors.put_float("proj.weight_bias", 1);
  tensors.put<uint16_t>("proj.indices", 0, {0x7FFF});  // an index, although it reads as a NaN
  write_text(model / "config.json", R"({"quant_config": {"proj": {"in_features": 4, "out_features": 8,
    "vector_lens": [-1, 4], "num_centroids": [-1, 32768], "num_res_centroids": [-1, -1], "group_num": 1,
    "group_size": 4, "enable_perm": true, "enable_norm": true}}})");
  EXPECT_THAT(problems(tensors), IsEmpty());

  tensors.put<int64_t>("proj.perm", 0, {1});
  tensors.put<uint16_t>("proj.indices", 7, {0x8000});
  tensors.put_float("proj.weight_bias", NAN);
  tensors.add({"other.weight_scale", DType::BF16, {4}});
  EXPECT_THAT(problems(tensors),
              UnorderedElementsAre(says("perm", "column 1 twice"), says("indices", "32768 at element 7"),
                                   says("weight_bias", "NaN"), says("other.weight_scale", "extra")));
}

}  // namespace
}  // namespace bitfold::test
