// The prefix cache and speculation, neither of which may change a token.
#include <cmath>
#include <map>
#include <numeric>

#include "engine/generate.h"
#include "jobs/stored_weights.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

using Tokens = std::vector<Token>;

std::vector<ModelShape> all_shapes() {
  std::vector<ModelShape> shapes = hybrid_shapes();
  shapes.push_back(tiny_shape());
  return shapes;
}

struct Answer {
  Tokens tokens;
  size_t cached_tokens = 0;
};

Answer answer(Engine& engine, const Tokens& prompt, const GenerationSettings& settings) {
  Generator generator(engine, prompt, settings);
  Answer result;
  while (const std::optional<Token> token = generator.next([] { return false; }))
    result.tokens.push_back(*token);
  result.cached_tokens = generator.cached_tokens();
  return result;
}

/// Eight tokens in one step, against each in a step of its own.
void expect_the_same_sums(Decoder& decoder) {
  const Tokens tokens = random_tokens(69);
  Sequence together = decoder.new_sequence();
  decoder.advance(together, std::span(tokens).first(61));
  Sequence apart = together.fork();
  Matrix expected(8, decoder.vocabulary_size());
  Matrix logits(8, decoder.vocabulary_size());
  for (size_t i = 0; i < 8; ++i)
    decoder.best_logits(decoder.advance(apart, std::span(tokens).subspan(61 + i, 1)), 0, expected.row(i));
  decoder.best_logits(decoder.forward(std::array{Decoder::Step{together, std::span(tokens).last(8)}}), 0,
                      logits.view());
  EXPECT_EQ(relative_l2(logits, expected), 0);
}

class EveryShape : public testing::TestWithParam<size_t> {
 protected:
  static fs::path write(const fs::path& path) {
    write_tiny_model(path, all_shapes()[GetParam()]);
    return path;
  }

  const TempFolder folder;
  const fs::path model = write(folder / "model");
  Runtime runtime{{.exact = true}};
  Decoder decoder{StoredWeights(model, runtime)};
  Engine plain{decoder, {}};
};

TEST_P(EveryShape, ACacheGivesWhatAFreshStartWould) {
  std::mt19937 random(3);
  Engine engine(decoder, {.sequences = 4, .kept_texts = 4});
  std::vector<Tokens> texts = {random_tokens(200)};
  for (int round = 0; round < 12; ++round) {
    Tokens prompt = texts[random() % texts.size()];
    prompt.resize(1 + random() % std::min<size_t>(prompt.size(), 220));
    for (size_t more = random() % 3 * 30; more > 0; --more)
      prompt.push_back(static_cast<Token>(random() % 256));
    const Tokens tokens = answer(engine, prompt, {.max_tokens = 4}).tokens;
    ASSERT_EQ(tokens, answer(plain, prompt, {.max_tokens = 4}).tokens);
    std::ranges::copy(tokens, std::back_inserter(texts.emplace_back(prompt)));
  }
  EXPECT_GT(engine.counts().cached_tokens, 0);
}

TEST_P(EveryShape, AChatRunsLittleOfItsLastPromptAgain) {
  Engine engine(decoder, {.sequences = 4, .kept_texts = 8});
  Tokens tokens = random_tokens(200);
  answer(engine, {tokens.begin(), tokens.begin() + 150}, {.max_tokens = 90});
  tokens[146] = 260;
  EXPECT_GE(answer(engine, tokens, {.max_tokens = 1}).cached_tokens, 134);
  // Others with the same system message find it from the second on.
  tokens[50] = 260;
  answer(engine, tokens, {.max_tokens = 1});
  tokens[50] = 261;
  EXPECT_EQ(answer(engine, tokens, {.max_tokens = 1}).cached_tokens, 50);
}

TEST_P(EveryShape, ADraftsTokensGetTheSumsOfSingleSteps) {
  expect_the_same_sums(decoder);
  Runtime usual;
  Decoder tuned(StoredWeights(model, usual));
  expect_the_same_sums(tuned);
}

TEST_P(EveryShape, DraftsChangeNoToken) {
  Decoder twin(StoredWeights(model, runtime));
  // So few tokens soon repeat themselves.
  constexpr size_t kVocabulary = 3;
  Engine undrafted(decoder, {.vocabulary_size = kVocabulary});
  Engine ngrams(decoder, {.vocabulary_size = kVocabulary, .drafts_ngrams = true});
  Engine modelled(decoder, {.vocabulary_size = kVocabulary, .kept_texts = 2, .draft_model = &twin});
  for (uint64_t seed = 0; seed < 3; ++seed) {
    GenerationSettings settings{.sampling = {.temperature = static_cast<float>(seed) / 2, .seed = seed},
                                .max_tokens = 120};
    settings.rules.frequency_penalty = seed == 1 ? 0.01F : 0;
    const Tokens prompt = random_tokens(40);
    const Tokens expected = answer(undrafted, prompt, settings).tokens;
    EXPECT_EQ(answer(ngrams, prompt, settings).tokens, expected);
    EXPECT_EQ(answer(modelled, prompt, settings).tokens, expected);
  }
  EXPECT_GT(ngrams.counts().drafted_tokens + modelled.counts().drafted_tokens, 0);
}

INSTANTIATE_TEST_SUITE_P(Engine, EveryShape, testing::Range<size_t>(0, all_shapes().size()));

class Llama : public testing::Test {
 protected:
  static fs::path write(const fs::path& path) {
    write_tiny_model(path);
    return path;
  }

  const TempFolder folder;
  const fs::path model = write(folder / "model");
  Runtime runtime;
  Decoder decoder{StoredWeights(model, runtime)};
};

TEST_F(Llama, EveryMethodGivesADraftTheSumsOfSingleSteps) {
  for (const std::string method : {"quanto:qint8", "quanto:qint4", "quanto:qfloat8", "orbitquant:w4a4",
                                   "orbitquant:w4a8", "slidesparse:2:8", "vptq"}) {
    SCOPED_TRACE(method);
    compress_to(model, folder / method, method, {}, {{"--effort", method == "vptq" ? "quick" : "none"}});
    for (const Isa isa : available_isas()) {
      Runtime own({.isa = isa});
      Decoder compressed(StoredWeights(folder / method, own));
      expect_the_same_sums(compressed);
    }
  }
}

TEST_F(Llama, SamplingWithDraftsKeepsItsDistribution) {
  constexpr size_t kVocabulary = 3;
  constexpr size_t kLength = 4;
  constexpr int kDraws = 1500;
  Decoder twin(StoredWeights(model, runtime));
  Engine engine(decoder, {.vocabulary_size = kVocabulary, .draft_model = &twin});
  const Tokens prompt = {1, 2};
  std::map<Tokens, int> counts;
  for (uint64_t seed = 0; seed < kDraws; ++seed)
    ++counts[answer(engine, prompt, {.sampling = {.temperature = 2, .seed = seed}, .max_tokens = kLength})
                 .tokens];
  EXPECT_GT(engine.counts().accepted_tokens, 0);

  // Pearson's statistic, where the sum of count^2 / expected covers the texts that never came too.
  double statistic = -kDraws;
  for (const auto& [tokens, count] : counts) {
    Sequence sequence = decoder.new_sequence();
    double expected = kDraws;
    Tokens next = prompt;
    for (const Token token : tokens) {
      std::array<float, kVocabulary> logits{};
      decoder.best_logits(decoder.advance(sequence, next), 0, logits);
      expected /= std::exp((logits[0] - logits[token]) / 2) + std::exp((logits[1] - logits[token]) / 2) +
                  std::exp((logits[2] - logits[token]) / 2);
      next = {token};
    }
    statistic += count * count / expected;
  }
  EXPECT_LT(statistic, 125);  // passed one time in a thousand, with 80 degrees of freedom
}

TEST_F(Llama, TextsSharePagesAndTheLeastRecentlyUsedGoesFirst) {
  const size_t page = decoder.cache_bytes(1);
  PrefixCache cache(decoder, 5 * page, 10);
  const auto text_of = [](Token second_page) {
    Tokens text = random_tokens(64);
    text.resize(128, second_page);
    return text;
  };
  const auto cached = [&](Token second_page, std::string_view scope = "") {
    return cache.find({text_of(second_page), 128, scope}).sequence;
  };
  for (const Token token : {1, 2, 3}) {
    Sequence sequence = cached(token);
    const Tokens text = text_of(token);
    decoder.advance(sequence, std::span(text).subspan(sequence.length()));
    cache.keep(sequence, "");
  }
  EXPECT_EQ(decoder.cache_bytes_in_use(), 4 * page);
  EXPECT_EQ(cached(1).length(), 128);
  EXPECT_EQ(cached(1, "another").length(), 0);
  EXPECT_TRUE(cache.make_room(2 * page));
  EXPECT_THAT((std::array{cached(1).length(), cached(2).length(), cached(3).length()}),
              testing::ElementsAre(128, 64, 128));
  EXPECT_FALSE(cache.make_room(6 * page));
  EXPECT_EQ(decoder.cache_bytes_in_use(), 0);
}

TEST_F(Llama, ABudgetShortensTheContextOrIsRefused) {
  Engine engine(decoder, {.cache_bytes = decoder.cache_bytes(192)});
  EXPECT_EQ(engine.context(), 120);
  EXPECT_EQ(answer(engine, random_tokens(100), {}).tokens.size(), 21);
  EXPECT_THAT([&] { answer(engine, random_tokens(121), {}); },
              fails_with("--cache-size", "holds 120 tokens"));
  EXPECT_THAT([&] { Engine(decoder, {.cache_bytes = 10}); }, fails_with("--cache-size", "needs"));
}

TEST(Speculation, CopiesFromTheContextAndGivesUpWhereThatFails) {
  StepCosts costs;
  costs.observe(1, /*seconds=*/1);
  Speculation speculation(ngram_drafter());
  Tokens text(50);
  std::iota(text.begin(), text.end(), 100);
  EXPECT_THAT(speculation.draft(text, 7, 1, costs), testing::IsEmpty());
  for (Token token = 100; token < 120; ++token) text.push_back(token);
  EXPECT_THAT(speculation.draft(text, 4, 1, costs), testing::ElementsAre(120, 121, 122, 123));

  // The same pair, but never the same token after it.
  std::vector<size_t> sizes;
  for (Token token = 200; token < 230; ++token) {
    text.insert(text.end(), {token, 1, 2});
    sizes.push_back(speculation.draft(text, 7, 1, costs).size());
  }
  EXPECT_EQ(sizes.back(), 0);
}

}  // namespace
}  // namespace bitfold::test
