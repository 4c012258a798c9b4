#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "backends/cpu/linear_algebra.h"
#include "backends/cpu/products/dense_linear.h"
#include "engine/sampler.h"
#include "jobs/stored_weights.h"
#include "model/decoder.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

class DecoderTest : public testing::Test {
 protected:
  fs::path write(const std::string& model_type, const std::string& more_config = "{}") {
    ModelShape shape = tiny_shape(model_type);
    shape.more_config = more_config;
    fs::path path = folder / std::to_string(models++);
    write_random_model(path, shape);
    return path;
  }

  const TempFolder folder;
  int models = 0;
  Runtime runtime{{.exact = true}};
};

TEST_F(DecoderTest, InterleavedStepsOfTwoSequencesEqualOnePrefill) {
  for (const char* type : {"llama", "qwen2", "qwen3", "bitnet"}) {
    const fs::path model = write(type);
    const std::vector<Token> tokens = random_tokens(140);
    const Matrix expected = run_model(model, tokens, {.exact = true});

    Decoder decoder(StoredWeights(model, runtime));
    Sequence slow = decoder.new_sequence();
    Sequence fast = decoder.new_sequence();
    Matrix logits(8, decoder.vocabulary_size());
    for (size_t step = 0; step < 20; ++step) {
      const std::array steps = {Decoder::Step{slow, std::span(tokens).subspan(step, 1)},
                                Decoder::Step{fast, std::span(tokens).subspan(7 * step, 7)}};
      decoder.head().apply(decoder.forward(steps), logits);
      ASSERT_LT(relative_l2(logits.view().slice_rows(0, 1), expected.view().slice_rows(step, 1)), 1e-5)
          << type;
      ASSERT_LT(relative_l2(logits.view().slice_rows(1, 7), expected.view().slice_rows(7 * step, 7)), 1e-5)
          << type;
    }
  }
}

TEST_F(DecoderTest, AdvancingGivesTheLastStateOfAWholePass) {
  Decoder decoder(StoredWeights(write("bitnet"), runtime));
  for (const size_t length : {size_t{1}, size_t{9}, Decoder::kBatchTokens, Decoder::kBatchTokens + 2}) {
    const std::vector<Token> tokens = random_tokens(length);
    Sequence whole = decoder.new_sequence();
    const Matrix expected = transposed(transposed(decoder.forward(std::array{Decoder::Step{whole, tokens}})));
    Sequence advanced = decoder.new_sequence();
    EXPECT_LT(relative_l2(decoder.advance(advanced, tokens), expected.view().slice_rows(length - 1, 1)),
              1e-5);
    EXPECT_EQ(advanced.length(), length);
  }
}

TEST_F(DecoderTest, ThreadsChangeNothingAndInstructionSetsLittle) {
  const fs::path model = write("qwen3");
  const std::vector<Token> tokens = random_tokens(Decoder::kBatchTokens + 3);
  const Matrix expected = run_model(model, tokens, {.threads = 1});
  EXPECT_EQ(relative_l2(run_model(model, tokens, {.threads = 5}), expected), 0);
  EXPECT_LT(relative_l2(run_model(model, tokens, {.isa = Isa::Portable, .exact = true}), expected), 2e-3);
}

TEST_F(DecoderTest, ASlidingWindowForgets) {
  const std::vector<Token> tokens = random_tokens(12);
  std::vector<Token> changed = tokens;
  changed[0] += 1;
  const auto effect_at = [&](const fs::path& model, size_t position) {
    return relative_l2(run_model(model, changed).view().slice_rows(position, 1),
                       run_model(model, tokens).view().slice_rows(position, 1));
  };
  const fs::path windowed = write("mistral", R"({"sliding_window": 4})");
  EXPECT_GT(effect_at(windowed, 6), 0);  // two layers reach back 3 + 3 positions
  EXPECT_EQ(effect_at(windowed, 7), 0);
  EXPECT_GT(effect_at(write("qwen2", R"({"sliding_window": 4, "use_sliding_window": false})"), 11), 0);
}

TEST_F(DecoderTest, OldAndNewRopeSpellingsAgree) {
  const std::vector<Token> tokens = random_tokens(30);
  const Matrix old_spelling = run_model(
      write("llama", R"({"rope_theta": 500, "rope_scaling": {"type": "yarn", "factor": 4}})"), tokens);
  const Matrix new_spelling = run_model(
      write("llama", R"({"rope_parameters": {"rope_theta": 500, "rope_type": "yarn", "factor": 4}})"),
      tokens);
  EXPECT_EQ(relative_l2(old_spelling, new_spelling), 0);
  EXPECT_GT(relative_l2(old_spelling, run_model(write("llama", R"({"rope_theta": 500})"), tokens)), 0.01);
}

TEST_F(DecoderTest, RefusesWhatItCannotRunByNameButCompressesIt) {
  const std::map<std::string, std::string> causes = {
      {R"({"model_type": "gemma2"})", "gemma2"},
      {R"({"rope_scaling": {"rope_type": "dynamic"}})", "dynamic"},
      {R"({"partial_rotary_factor": 0.5})", "partial RoPE"},
      {R"({"hidden_act": "mish"})", "mish"},
      {R"({"is_causal": false})", "is_causal"},
      {R"({"per_layer_config": {"1": {"rms_norm_eps": 0.1}}})", "per_layer_config"},
      {R"({"layer_types": ["full_attention", "chunked_attention"]})", "chunked_attention"},
      {R"({"layer_types": ["full_attention"]})", "layer_types"},
      {R"({"rope_parameters": {"full_attention": {"rope_theta": 5}}})", "rope_parameters.full_attention"},
      {R"({"rope_parameters": {"rope_theta": 5}, "rope_scaling": {"type": "linear", "factor": 2}})",
       "rope_scaling"},
      {R"({"num_key_value_heads": 0})", "num_key_value_heads"}};
  for (const auto& cause : causes) {
    const fs::path model = write("llama", cause.first);
    const fs::path compressed = model.string() + "-qint8";
    compress_to(model, compressed, "quanto");
    EXPECT_THAT([&] { run_model(model, {1}); }, fails_with(cause.second));
    EXPECT_THAT([&] { run_model(compressed, {1}); }, fails_with(cause.second));
  }
}

TEST_F(DecoderTest, RefusesWeightsThatDoNotFitTheConfig) {
  const fs::path compressed = folder / "compressed";
  compress_to(write("llama"), compressed, "quanto");
  const std::map<std::string, std::string> causes = {
      {R"({"attention_bias": true})", "q_proj.bias is missing"},
      {R"({"num_hidden_layers": 3})", "layers.2"},
      {R"({"intermediate_size": 128})", "[136, 72], not [128, 72]"}};
  for (const auto& cause : causes) {
    const fs::path model = write("llama", cause.first);
    write_text(compressed / "config.json", bytes_of(model / "config.json"));
    EXPECT_THAT([&] { compress_to(model, folder / "refused", "quanto"); }, fails_with(cause.second));
    EXPECT_THAT([&] { run_model(model, {1}); }, fails_with(cause.second));
    EXPECT_THAT([&] { run_model(compressed, {1}); }, fails_with(cause.second));
  }
}

TEST_F(DecoderTest, RefusesABiasThatTheConfigDoesNotAskFor) {
  const fs::path biased = write("qwen2");
  write_text(biased / "config.json", bytes_of(write("llama") / "config.json"));
  EXPECT_THAT([&] { run_model(biased, {1}); }, fails_with("q_proj.bias", "attention_bias"));
}

TEST_F(DecoderTest, RefusesBadTokensAndBadWeights) {
  const fs::path model = write("llama");
  EXPECT_THAT([&] { run_model(model, {270}); }, fails_with("270", "from 0 to 269"));
  EXPECT_THAT([&] { run_model(model, {-1}); }, fails_with("out of range"));
  EXPECT_THAT([&] { run_model(model, random_tokens(701)); }, fails_with("701 tokens", "700"));
  for (const std::string module : {"self_attn.k_proj", "self_attn.v_proj", "mlp.gate_proj"}) {
    const fs::path damaged = write("llama");
    overwrite_value(damaged, "model.layers.0." + module + ".weight", 0, NAN);
    EXPECT_THAT([&] { run_model(damaged, {1, 2}); }, fails_with("NaN")) << module;
  }
}

TEST_F(DecoderTest, ABareDecoderGivesHiddenStates) {
  ModelShape shape = tiny_shape("qwen3");
  shape.bare = shape.tied = true;
  write_random_model(folder.path(), shape);
  EXPECT_EQ(run_model(folder.path(), {1, 2}).columns(), shape.hidden);
  EXPECT_THAT([&] { Decoder(StoredWeights(folder.path(), runtime)).head(); }, fails_with("no head"));
}

TEST_F(DecoderTest, TheScreenFindsTheBestLogitsOfAnAwkwardHead) {
  constexpr size_t kBest = 20;
  std::mt19937 random(2);
  Matrix rows = random_matrix(9001, 70, random);
  for (size_t row = 0; row < rows.rows(); ++row) {
    rows.row(row)[0] += 50;
    rows.row(row)[1] *= 30;
    rows.row(row)[2] = 0;
  }
  const Tensor head{
      {"head", DType::F32, {rows.rows(), rows.columns()}}, nullptr, std::as_bytes(rows.values()).data()};
  ASSERT_TRUE(HeadScreen::suits(head.rows(), kBest));
  HeadScreen screen(head, runtime);
  const LinearPtr whole = dense_linear(head, {}, runtime);

  Matrix hidden = random_matrix(20, head.columns(), random);
  for (size_t row = 0; row < hidden.rows(); ++row) hidden.row(row)[1] /= 30;
  Matrix screened(hidden.rows(), 8000);  // the rest are spare rows
  for (const auto& [first, count] : {std::pair{0, 1}, {1, 3}, {4, 16}}) {
    screen.best_logits(hidden.view().slice_rows(first, count), kBest,
                       screened.view().slice_rows(first, count));
  }

  for (size_t row = 0; row < hidden.rows(); ++row) {
    Matrix expected(1, head.rows());
    whole->apply(hidden.view().slice_rows(row, 1), expected);
    const std::span<const float> logits = screened.row(row);

    const float threshold = [](std::vector<float> values) {
      std::ranges::nth_element(values, values.end() - kBest);
      return values.end()[-static_cast<int>(kBest)];
    }({expected.row(0).begin(), expected.row(0).begin() + 8000});
    for (size_t token = 0; token < logits.size(); ++token) {
      if (expected.row(0)[token] < threshold && std::isinf(logits[token])) continue;
      ASSERT_EQ(logits[token], expected.row(0)[token]);
    }
  }
}

void expect_frequencies(const Sampling& sampling, const std::vector<double>& expected) {
  constexpr int kDraws = 20000;
  Sampler sampler(sampling, default_isa());
  std::vector<double> frequencies(4);
  for (int draw = 0; draw < kDraws; ++draw) {
    std::vector<float> logits = {std::log(0.2F), std::log(0.4F), std::log(0.1F), std::log(0.3F)};
    frequencies[sampler.choose(logits)] += 1.0 / kDraws;
  }
  EXPECT_THAT(frequencies, testing::Pointwise(testing::DoubleNear(0.012), expected));
}

TEST(Sampler, TheNucleusOfManyTokensIsThatOfSortingThem) {
  std::mt19937 random(5);
  for (const float top_p : {0.1F, 0.6F, 0.9F, 1.0F}) {
    std::vector<float> logits(150);
    for (float& logit : logits) logit = static_cast<float>(random() % 200) / 100;
    std::vector<Token> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](Token token) { return std::pair(-logits[token], token); });
    double lacking = 0;
    for (const float logit : logits) lacking += top_p * std::exp(double{logit});
    std::set<Token> expected;
    for (const Token token : order) {
      if (lacking > 0) expected.insert(token);
      lacking -= std::exp(double{logits[token]});
    }
    Sampler sampler({.temperature = 1, .top_p = top_p}, default_isa());
    std::set<Token> drawn;
    for (int draw = 0; draw < 6000; ++draw) {
      std::vector<float> copy = logits;
      drawn.insert(sampler.choose(copy));
    }
    EXPECT_EQ(drawn, expected) << top_p;
  }
}

TEST(Sampler, DrawsFromTheFilteredDistribution) {
  expect_frequencies({}, {0, 1, 0, 0});
  expect_frequencies({.temperature = 1}, {0.2, 0.4, 0.1, 0.3});
  expect_frequencies({.temperature = 0.5}, {4 / 30.0, 16 / 30.0, 1 / 30.0, 9 / 30.0});
  expect_frequencies({.temperature = 1, .top_k = 2}, {0, 4 / 7.0, 0, 3 / 7.0});
  expect_frequencies({.temperature = 1, .top_p = 0.75}, {2 / 9.0, 4 / 9.0, 0, 3 / 9.0});
  expect_frequencies({.temperature = 1, .top_k = 3, .top_p = 0.75}, {0, 4 / 7.0, 0, 3 / 7.0});
  expect_frequencies({.temperature = 1, .top_p = 0}, {0, 1, 0, 0});
  expect_frequencies({.temperature = 1, .min_p = 0.6F}, {0, 4 / 7.0, 0, 3 / 7.0});
  expect_frequencies({.temperature = 1, .typical_p = 0.45F}, {0.4, 0, 0, 0.6});
  expect_frequencies({.temperature = 1, .epsilon_cutoff = 0.25}, {0, 4 / 7.0, 0, 3 / 7.0});
  expect_frequencies({.temperature = 1, .eta_cutoff = 0.25}, {2 / 9.0, 4 / 9.0, 0, 3 / 9.0});
}

}  // namespace
}  // namespace bitfold::test
