#include "quantize/allocate.h"

#include <cmath>
#include <random>

#include <gtest/gtest.h>

namespace bitfold::test {
namespace {

TEST(Allocation, FitsTheBudgetAndComesNearTheBest) {
  constexpr size_t kClaims = 7;
  std::mt19937 random(3);
  for (int trial = 0; trial < 20; ++trial) {
    std::vector<std::vector<Width>> widths(kClaims);
    uint64_t budget = 0;
    for (std::vector<Width>& list : widths) {
      const uint64_t weights = 10 + random() % 10;
      const double sensitivity = 1.0 + static_cast<double>(random() % 30);
      for (const uint64_t bits : {5, 3, 4, 6})
        list.push_back({"", weights * bits, sensitivity * std::pow(0.25, bits)});
      budget += weights * (3 + random() % 3);
    }
    const auto loss_of = [&](const auto& index_of) {
      uint64_t bytes = 0;
      double loss = 0;
      for (size_t i = 0; i < kClaims; ++i) {
        bytes += widths[i][index_of(i)].bytes;
        loss += widths[i][index_of(i)].distortion;
      }
      return bytes <= budget ? loss : HUGE_VAL;
    };
    double least = HUGE_VAL;
    for (size_t all = 0; all < size_t{1} << 2 * kClaims; ++all)
      least = std::min(least, loss_of([&](size_t i) { return all >> 2 * i & 3; }));
    const std::vector<size_t> chosen = allocate_widths(widths, budget);
    EXPECT_LT(loss_of([&](size_t i) { return chosen[i]; }), 1.2 * least);
  }
}

TEST(Allocation, GivesTheSmallestWhenNothingFits) {
  const std::vector<Width> widths = {{"wide", 8, 0.1}, {"narrow", 4, 0.5}};
  EXPECT_EQ(allocate_widths(std::span(&widths, 1), 3), std::vector<size_t>{1});
}

}  // namespace
}  // namespace bitfold::test
