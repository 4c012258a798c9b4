#include "containers/checkpoint.h"

#include <map>

#include <fmt/core.h>

#include "containers/finite.h"
#include "containers/modules.h"
#include "containers/safetensors/safetensors.h"
#include "containers/safetensors/tensor_writer.h"
#include "containers/side_files/side_files.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

using testing::ElementsAre;

class CheckpointTest : public testing::Test {
 protected:
  void write_raw(const std::string& header, const std::string& data) const {
    const uint64_t length = header.size();
    write_text(folder / "model.safetensors",
               std::string(reinterpret_cast<const char*>(&length), 8) + header + data);
  }
  auto opening() const {
    return [this] { const Checkpoint checkpoint(folder.path()); };
  }

  const TempFolder folder;
};

TEST_F(CheckpointTest, ShardsRoundTripAndKeepGroupsTogether) {
  const std::vector<Shard> shards =
      pack_shards({{{"a", DType::F32, {3}}},
                   {{"b.codes", DType::F16, {2, 1}}, {"b.scale", DType::BF16, {}}},
                   {{"empty", DType::I8, {0, 4}}}},
                  "model", 16);
  ASSERT_EQ(shards.size(), 2);
  {
    const TensorWriter writer(folder.path(), shards, "model");
    writer.write_floats("b.scale", 0, std::array{0.5F});
    writer.write_floats("a", 1, std::array{2.0F, 3.0F});
    writer.write_floats("b.codes", 0, std::array{-1.0F, 4.0F});
    EXPECT_THROW(writer.write_floats("a", 3, std::array{1.0F}), std::logic_error);
  }
  write_text(folder / "consolidated.safetensors", "a stray second set of weights");
  const Checkpoint checkpoint(folder.path());
  EXPECT_THAT(checkpoint.at("a").floats(), ElementsAre(0, 2, 3));
  EXPECT_THAT(checkpoint.at("b.codes").floats(), ElementsAre(-1, 4));
  EXPECT_THAT(checkpoint.at("b.scale").floats(), ElementsAre(0.5));
  EXPECT_EQ(checkpoint.at("b.scale").file->path().filename(), "model-00002-of-00002.safetensors");
  EXPECT_EQ(checkpoint.at("empty").elements(), 0);

  fs::remove(folder / "model-00001-of-00002.safetensors");
  EXPECT_THAT(opening(), fails_with("model-00001-of-00002.safetensors", "missing"));
}

TEST_F(CheckpointTest, SmallTensorsDoNotMisalignLargeOnes) {
  const std::vector<TensorSpec> tensors = {{"a", DType::BF16, {}},
                                           {"b", DType::I8, {3, 16}},
                                           {"c", DType::I8, {4, 32}},
                                           {"d", DType::F32, {3}},
                                           {"e", DType::U8, {5}}};
  const std::vector<uint64_t> at = lay_out_safetensors(tensors).offsets;
  EXPECT_THAT((std::vector{at[0] % 2, at[1] % 16, at[2] % 64, at[3] % 4}), testing::Each(0));
}

TEST_F(CheckpointTest, ReadsAnUnalignedHeaderWithNoMetadata) {
  write_raw(R"({"x":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}} )", std::string("\0\0\x80\x3F", 4));
  EXPECT_THAT(Checkpoint(folder / "model.safetensors").at("x").floats(), ElementsAre(1));
}

TEST_F(CheckpointTest, ReadsAHeaderThatStartsWithWhiteSpace) {
  write_raw(
      " \t\r\n"
      R"({"x":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}})",
      std::string("\0\0\x80\x3F", 4));
  EXPECT_THAT(Checkpoint(folder.path()).at("x").floats(), ElementsAre(1));
}

TEST_F(CheckpointTest, CopiesFloatsThatAreSmallerThanAByte) {
  std::mt19937 random(1);
  for (const auto& [dtype, size] :
       {std::pair{"F4", 1'100'000}, {"F6_E2M3", 1'650'000}, {"F6_E3M2", 1'650'000}}) {
    std::string data(size, '\0');
    std::ranges::generate(data, [&] { return static_cast<char>(random()); });
    write_raw(fmt::format(R"({{"x.weight":{{"dtype":"{}","shape":[2200,1000],"data_offsets":[0,{}]}}}})",
                          dtype, size),
              data);
    const Checkpoint source(folder.path());
    const Tensor& tensor = source.at("x.weight");
    expect_finite(tensor);
    save_safetensors(folder / "copy", {tensor}, [&](const TensorWriter& writer) { writer.copy(tensor); });
    EXPECT_EQ(dtype_name(read_safetensors(folder / "copy").at(0).dtype), dtype);
    EXPECT_TRUE(bytes_of(folder / "copy").ends_with(data)) << dtype;
  }
}

TEST_F(CheckpointTest, RefusesBrokenHeaders) {
  const std::map<std::string, std::string> causes = {
      {R"({"x":{"dtype":"F32","shape":[4],"data_offsets":[0,16]}})", "cut short"},
      {R"({"x":{"dtype":"F32","shape":[1],"data_offsets":[0,8]}})", "offsets"},
      {R"({"x":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}})", "large"},
      {R"({"x":{"dtype":"U8","shape":[-1],"data_offsets":[0,0]}})", "zero or more"},
      {R"({"x":{"dtype":"Q4","shape":[1],"data_offsets":[0,1]}})", "Q4"},
      {R"({"x":{"dtype":"F4","shape":[3],"data_offsets":[0,1]}})", "whole number of bytes"},
      {R"({"x":{"dtype":"U8","shape":[4],"data_offsets":[0,4]},"y":{"dtype":"U8","shape":[4],"data_offsets":[2,6]}})",
       "overlaps"},
      {"GGUF", "not a safetensors file"}};
  for (const auto& [header, cause] : causes) {
    write_raw(header, "12345678");
    EXPECT_THAT(opening(), fails_with("model.safetensors", cause));
  }
}

TEST_F(CheckpointTest, SurvivesAnyDamageToAHeader) {
  write_random_tensors(folder.path(), {{"a", DType::BF16, {2, 3}}, {"b", DType::F32, {5}}});
  const std::string whole = bytes_of(folder / "model.safetensors");
  std::mt19937 random(3);
  for (int trial = 0; trial < 100; ++trial) {
    std::string damaged = whole.substr(0, whole.size() - random() % 3 * (random() % 40));
    damaged[random() % damaged.size()] = "0123456789,:[]{}\"\xFF"[random() % 18];
    write_text(folder / "model.safetensors", damaged);
    try {
      const Checkpoint checkpoint(folder.path());
      for (const Tensor& tensor : checkpoint.tensors()) {
        EXPECT_LE(tensor.data + tensor.byte_size(), tensor.file->bytes().data() + damaged.size());
      }
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("model.safetensors"));
    }
  }
}

TEST_F(CheckpointTest, ExplainsFoldersWithNoUsableWeights) {
  EXPECT_THAT(opening(), fails_with("no .safetensors"));
  write_text(folder / "pytorch_model.bin", "");
  EXPECT_THAT(opening(), fails_with("pytorch_model.bin", "save_pretrained"));
  write_text(folder / "model.safetensors.index.json", R"({"weight_map": {"x": "../model.safetensors"}})");
  EXPECT_THAT(opening(), fails_with("outside the folder"));
  write_text(folder / "model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(opening(), fails_with("git lfs pull"));
}

TEST_F(CheckpointTest, ClassifiesModulesInModelOrder) {
  std::vector<TensorSpec> tensors = {{"patch.weight", DType::F32, {4, 3, 2, 2}},
                                     {"ln_f.weight", DType::F32, {4}},
                                     {"time_embed.bias", DType::F32, {4}}};
  for (const std::string name : {"h.10.mlp.c_fc", "h.2.mlp.c_fc", "h.2.attn.c_attn", "net.wte",
                                 "pos_embedding", "time_embed", "x_embedder"}) {
    tensors.push_back({name + ".weight", DType::F32, {4, 12}});
  }
  write_random_tensors(folder.path(), tensors);
  write_text(folder / "config.json",
             R"({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "tie_word_embeddings": true})");

  const Checkpoint checkpoint(folder.path());
  const std::vector<Module> modules = classify_modules(checkpoint);
  std::vector<std::string> verdicts;
  verdicts.reserve(modules.size());
  for (const Module& module : modules) {
    verdicts.push_back(module.name + " " + std::string(kind_name(module.kind)));
  }
  EXPECT_THAT(verdicts, ElementsAre("h.2.attn.c_attn conv1d", "h.2.mlp.c_fc conv1d", "h.10.mlp.c_fc conv1d",
                                    "net.wte embedding", "patch conv2d", "pos_embedding embedding",
                                    "time_embed linear", "x_embedder linear", "lm_head head"));

  const std::vector<float> stored = modules[0].weight->floats();
  std::vector<float> output_five(4);
  modules[0].read_outputs(5, output_five);
  EXPECT_THAT(output_five, ElementsAre(stored[5], stored[17], stored[29], stored[41]));
}

TEST_F(CheckpointTest, ALoneFileTakesOnlyAModelsOwnSideFiles) {
  write_tiny_model(folder.path());
  write_text(folder / "diary.txt", "");
  write_text(folder / "LICENSE", "");
  const SideFiles of_file(Checkpoint(folder / "model.safetensors"), {}, std::nullopt);
  const SideFiles of_folder(Checkpoint(folder.path()), {}, std::nullopt);
  EXPECT_THAT(of_file.copied(), testing::UnorderedElementsAre("config.json", "tokenizer.json"));
  EXPECT_THAT(of_folder.copied(), testing::UnorderedElementsAre("LICENSE", "config.json", "tokenizer.json"));
  EXPECT_EQ(of_folder.note(), "Left out of the output: diary.txt.");
}

}  // namespace
}  // namespace bitfold::test
