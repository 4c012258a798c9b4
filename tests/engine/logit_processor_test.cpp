#include "engine/logit_processor.h"

#include <algorithm>
#include <cmath>
#include <random>

#include <gmock/gmock.h>

#include "model/head_screen.h"

namespace bitfold::test {
namespace {

using testing::ElementsAre;
using Tokens = std::vector<Token>;

constexpr float kBanned = -INFINITY;

std::vector<float> processed(const LogitRules& rules, const Tokens& prompt, const Tokens& made = {}) {
  const Tokens end_tokens = {3};
  LogitProcessor processor(rules, end_tokens, prompt, /*room=*/3);
  for (const Token token : made) processor.append(token);
  std::vector<float> logits = {4, -4, 2, 1};
  processor.apply(logits);
  return logits;
}

TEST(LogitProcessor, PenalizesRepeats) {
  EXPECT_THAT(processed({.repetition_penalty = 2}, {0, 0, 99}, {1}), ElementsAre(2, -8, 2, 1));
  EXPECT_THAT(processed({.presence_penalty = 1, .frequency_penalty = 0.5}, {0}, {2, 2}),
              ElementsAre(4, -4, 0, 1));
  EXPECT_THAT(processed({.no_repeat_ngram_size = 2}, {0, 2, 1, 3}, {0}), ElementsAre(4, -4, kBanned, 1));
}

TEST(LogitProcessor, BiasesASequenceBeforeItPenalizes) {
  const LogitRules rules{.biases = {{{0}, 2}, {{0, 1}, 5}, {{2, 3}, 5}}, .repetition_penalty = 2};
  EXPECT_THAT(processed(rules, {0, 0}), ElementsAre(3, 1, 2, 1));
}

TEST(LogitProcessor, KnowsWhereInTheTextItIs) {
  EXPECT_THAT(processed({.min_new_tokens = 1}, {0, 0}), ElementsAre(4, -4, 2, kBanned));
  EXPECT_THAT(processed({.min_length = 3}, {0, 0}, {0}), ElementsAre(4, -4, 2, 1));
  EXPECT_THAT(processed({.suppressed_at_first = {0}}, {1}), ElementsAre(kBanned, -4, 2, 1));
  EXPECT_THAT(processed({.suppressed_at_first = {0}}, {1}, {1}), ElementsAre(4, -4, 2, 1));
  EXPECT_THAT(processed({.forced_first = 1}, {0}), ElementsAre(kBanned, 0, kBanned, kBanned));
  EXPECT_THAT(processed({.forced_last = {2}}, {0}, {0, 0}), ElementsAre(kBanned, kBanned, 0, kBanned));
}

TEST(LogitProcessor, AsksTheScreenForEveryLogitThatCouldWin) {
  constexpr size_t kBest = 3;
  const auto best_of = [](const std::vector<float>& logits, size_t count) {
    return indices_of_largest(logits, count, Isa::Portable);
  };
  const Tokens end_tokens = {0};
  std::mt19937 random(1);
  for (const LogitRules& rules : std::vector<LogitRules>{{.biases = {{{150}, 30}}},
                                                         {.biases = {{{0}, -30}, {{1}, -30}}},
                                                         {.repetition_penalty = 3},
                                                         {.repetition_penalty = 0.3F},
                                                         {.presence_penalty = 2},
                                                         {.frequency_penalty = -2},
                                                         {.no_repeat_ngram_size = 1},
                                                         {.min_new_tokens = 30},
                                                         {.suppressed = {0, 1, 2, 3}}}) {
    LogitProcessor processor(rules, end_tokens, Tokens{0, 1, 60}, /*room=*/100);
    for (int step = 0; step < 20; ++step) {
      std::vector<float> all(200);
      for (size_t i = 0; i < all.size(); ++i) {
        all[i] = 10 - 0.1F * static_cast<float>(i) + std::normal_distribution(0.0F, 0.1F)(random);
      }
      std::vector<float> screened(all.size(), kBanned);
      const size_t contenders = processor.top_logits(kBest);
      for (const size_t i : best_of(all, contenders == 0 ? all.size() : contenders)) screened[i] = all[i];
      processor.apply(all);
      processor.apply(screened);
      ASSERT_THAT(best_of(screened, kBest), testing::UnorderedElementsAreArray(best_of(all, kBest)));
      processor.append(static_cast<Token>(best_of(all, 1).front()));
    }
  }
}

}  // namespace
}  // namespace bitfold::test
