// The public API, through its own headers.
#include <thread>

#include "base/json/json_view.h"
#include "bitfold/jobs.h"
#include "bitfold/layers.h"
#include "bitfold/model.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

class Api : public testing::Test {
 protected:
  Api() {
    write_tiny_model(dense);
    contents =
        compress(dense, small, {{"--method", "quanto"}, {"--exclude", "*.o_proj"}, {"--threads", "1"}});
  }

  static std::string finish(Generation generation) {
    std::string text;
    while (const auto piece = generation.next()) text += *piece;
    return text;
  }

  TempFolder folder;
  std::string dense = folder / "dense";
  std::string small = folder / "small";
  Contents contents;
};

TEST_F(Api, JobsGiveFieldsAndJson) {
  EXPECT_EQ(contents.method, "quanto");
  EXPECT_EQ(contents.module_count, 12);
  EXPECT_EQ(inspect(small).bits_per_weight, contents.bits_per_weight);
  EXPECT_EQ(JsonView::parse(inspect(dense).json, "").at("method").string(), "dense");
  EXPECT_TRUE(verify(small, {{"--source", dense}}).ok());

  write_text(folder / "text", "Some words to score, and then some more.");
  const Score score = evaluate(small, folder / "text", {{"--reference", dense}});
  EXPECT_LT(score.kl.value(), 0.01);
  EXPECT_EQ(JsonView::parse(score.json, "").at("perplexity").number(), score.perplexity);

  fs::resize_file(fs::path(small) / "model.safetensors", 100);
  EXPECT_FALSE(verify(small).ok());
}

TEST_F(Api, WrongFlagsAreUsageErrors) {
  const auto open_with = [&](const Flags& flags) { return [=, this] { const Model model(small, flags); }; };
  EXPECT_THAT(open_with({{"--thread", "1"}}), fails_with<UsageError>("--thread", "--threads"));
  EXPECT_THAT(open_with({{"--exact", "no"}}), fails_with<UsageError>("switch"));
  EXPECT_THAT(open_with({{"--threads", "1"}, {"--threads", "2"}}), fails_with<UsageError>("twice"));
  EXPECT_THAT(open_with({{"--threads", "many"}}), fails_with<UsageError>("many"));
}

TEST_F(Api, ForwardEqualsTheEngine) {
  const std::vector<Token> tokens = random_tokens(20);
  const Model model(small);
  EXPECT_THAT(model.forward(tokens), testing::ElementsAreArray(run_model(small, tokens).values()));
  EXPECT_EQ(model.decode(model.encode("héllo")), "héllo");
  EXPECT_THAT([&] { model.decode(std::vector<Token>{-1}); }, fails_with("out of range"));
}

TEST_F(Api, GenerationsOutliveTheirModelAndShareIt) {
  const Flags flags = {{"--max-tokens", "12"}, {"--temperature", "1"}, {"--seed", "3"}};
  std::optional<Model> model(small);
  const std::vector<Token> prompt = model->encode("Once");
  const std::string alone = finish(model->generate(prompt, flags));
  EXPECT_FALSE(alone.empty());

  std::vector<std::string> answers(3);
  std::vector<std::jthread> threads;
  threads.reserve(answers.size());
  for (std::string& answer : answers) {
    threads.emplace_back([&answer](Generation generation) { answer = finish(std::move(generation)); },
                         model->generate(prompt, flags));
  }
  model.reset();
  threads.clear();
  EXPECT_THAT(answers, testing::Each(alone));
}

TEST_F(Api, ALayerMultipliesByItsDecodedWeight) {
  const std::string module = "model.layers.1.mlp.down_proj";
  const std::vector<float> weight = Layers(small).decode(module);
  const Layer layer = Layers(small).layer(module);
  std::mt19937 random(1);
  const Matrix x = random_matrix(600, layer.in_features(), random);
  Matrix actual(x.rows(), layer.out_features());
  Matrix expected(x.rows(), layer.out_features());
  layer.apply(x.values(), actual.values());
  for (size_t token = 0; token < x.rows(); ++token) {
    for (size_t i = 0; i < weight.size(); ++i) {
      expected.row(token)[i / x.columns()] += weight[i] * x.row(token)[i % x.columns()];
    }
  }
  EXPECT_LT(relative_l2(actual, expected), 0.01);
  EXPECT_THAT([&] { layer.apply(x.row(0), actual.values()); }, fails_with<UsageError>("for each token"));
}

TEST_F(Api, LayersCoverTheDenseModel) {
  const Layers layers(small);
  EXPECT_EQ(layers.compressed_weights().size() + layers.plain_tensors().size(),
            Layers(dense).plain_tensors().size());
  EXPECT_EQ(layers.layer("model.layers.0.self_attn.o_proj").out_features(), tiny_shape().hidden);
  EXPECT_THAT([&] { layers.layer("model.nothing"); }, fails_with("no module model.nothing"));
  EXPECT_THAT([&] { layers.layer("model.norm"); }, fails_with("not a Linear"));
  EXPECT_THAT([&] { layers.read("model.norm.weight", {}); }, fails_with<UsageError>("room for 0"));
}

}  // namespace
}  // namespace bitfold::test
