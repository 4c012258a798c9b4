// A short, seeded run of each fuzzer, which keeps their seeds sound and needs no libFuzzer.
#include "fuzz/targets.h"

#include <random>

#include <gtest/gtest.h>

namespace bitfold::fuzz {
namespace {

class FuzzTarget : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Parsers, FuzzTarget, testing::ValuesIn(target_names()),
                         [](const auto& test) { return test.param.substr(0, test.param.find('-')); });

TEST_P(FuzzTarget, TakesItsSeedsAndRefusesDamageWithAnError) {
  const std::unique_ptr<Target> target = make_target(GetParam());
  const std::vector<std::string> seeds = target->seeds();
  for (const std::string& seed : seeds) EXPECT_TRUE(target->run(seed)) << seed;

  std::mt19937 random(1);
  size_t refused = 0;
  for (unsigned round = 0; round < 200; ++round) {
    std::string input = seeds[round % seeds.size()];
    if (const size_t offset = target->json_offset(); offset != input.npos && round % 4 != 0) {
      input = input.substr(0, offset) + mutate_json(input.substr(offset), round);
    } else {
      input[random() % input.size()] = static_cast<char>(random());
    }
    if (!target->run(input)) ++refused;
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace bitfold::fuzz
