#include "base/files/weight_files.h"

#include "containers/checkpoint.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

using testing::ElementsAre;

constexpr const char* kSingle = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";
constexpr const char* kFirst = "model-00001-of-00002.safetensors";
constexpr const char* kSecond = "model-00002-of-00002.safetensors";

struct WeightFiles : testing::Test {
  FileNames choose(const FileNames& files) const {
    return choose_weight_files("the-model", folder.path(), files);
  }
  auto choosing(const FileNames& files) const {
    return [=, this] { choose(files); };
  }
  void name_weights(const std::string& name) const {
    write_text(folder / "config.json", R"({"transformers_weights": ")" + name + R"("})");
  }

  const TempFolder folder;
};

TEST_F(WeightFiles, OneFileComesBeforeAnIndex) {
  write_text(folder / kIndex, R"({"weight_map": {"x": "./a.safetensors", "y": "shards/b.safetensors"}})");
  EXPECT_THAT(choose({kIndex, kSingle, "a.safetensors"}), ElementsAre(kSingle));
  EXPECT_THAT(choose({kIndex, kFirst}), ElementsAre("a.safetensors", "shards/b.safetensors"));
}

TEST_F(WeightFiles, TheConfigComesBeforeAnyName) {
  write_random_tensors(folder.path(), {{"meant", DType::F32, {1}}});
  fs::create_directory(folder / "hf");
  fs::rename(folder / kSingle, folder / "hf/other.safetensors");
  write_random_tensors(folder.path(), {{"decoy", DType::F32, {1}}});
  name_weights("hf/other.safetensors");
  EXPECT_EQ(Checkpoint(folder.path()).tensors().at(0).name, "meant");

  write_text(folder / "other.safetensors.index.json", R"({"weight_map": {"meant": "hf/other.safetensors"}})");
  name_weights("other.safetensors.index.json");
  EXPECT_EQ(Checkpoint(folder.path()).tensors().at(0).name, "meant");

  for (const auto& [name, cause] : {std::pair{"../model.safetensors", "outside"},
                                    {"model.bin", "neither"},
                                    {"lost.safetensors", "missing"}}) {
    name_weights(name);
    EXPECT_THAT(choosing({kSingle}), fails_with("transformers_weights", cause));
  }
}

TEST_F(WeightFiles, NumberedShardsLeaveStraysOutAndShowWhatIsMissing) {
  EXPECT_THAT(choose({kFirst, kSecond, "consolidated.safetensors", "value_head.safetensors"}),
              ElementsAre(kFirst, kSecond));
  EXPECT_THAT(choose({kFirst, "value_head.safetensors"}), ElementsAre(kFirst, kSecond));
  EXPECT_THAT(choose({"model-00000-of-00002.safetensors", kFirst}),
              ElementsAre("model-00000-of-00002.safetensors", kFirst));
  EXPECT_THAT(choose({"part-00001-of-00001.safetensors", "stray.safetensors"}),
              ElementsAre("part-00001-of-00001.safetensors"));
  EXPECT_THAT(choosing({kFirst, kSecond, "model-00001-of-00001.safetensors"}), fails_with("several sets"));
}

TEST_F(WeightFiles, AVariantCountsOnlyIfItIsAlone) {
  const std::string half = "model.fp16.safetensors";
  EXPECT_THAT(choose({kSingle, half}), ElementsAre(kSingle));
  EXPECT_THAT(choose({kFirst, kSecond, half}), ElementsAre(kFirst, kSecond));
  EXPECT_THAT(choose({half, "stray.safetensors"}), ElementsAre(half));
  for (const char* shard :
       {"model.fp16-00001-of-00001.safetensors", "model-00001-of-00001.fp16.safetensors"}) {
    EXPECT_THAT(choose({shard, "stray.safetensors"}), ElementsAre(shard));
  }
  EXPECT_THAT(choosing({half, "model.bf16.safetensors"}), fails_with("several sets", half));
}

TEST_F(WeightFiles, OtherNamesAreTakenTogetherUnlessTheModelIsAPickle) {
  EXPECT_THAT(choose({"a.safetensors", "b.safetensors", "._a.safetensors", "x/c.safetensors"}),
              ElementsAre("a.safetensors", "b.safetensors"));
  EXPECT_THAT(choosing({"value_head.safetensors", "pytorch_model.bin"}),
              fails_with("pytorch_model.bin", "value_head"));
}

TEST_F(WeightFiles, AnAdapterMustBeMergedFirst) {
  const std::string config = "adapter_config.json";
  const std::string adapter = "adapter_model.safetensors";
  for (const FileNames& files : {FileNames{config, adapter},
                                 {adapter},
                                 {config, adapter, kSingle},
                                 {config, "adapter_model.bin", kSingle}}) {
    EXPECT_THAT(choosing(files), fails_with("the-model", "adapter", "merge"));
  }
  EXPECT_THAT(choose({adapter, kSingle}), ElementsAre(kSingle));
  EXPECT_THAT(choose({adapter, kFirst, kSecond}), ElementsAre(kFirst, kSecond));
  EXPECT_THAT(choose({config, kSingle}), ElementsAre(kSingle));
}

}  // namespace
}  // namespace bitfold::test
