#include "server/stop_strings.h"

#include <algorithm>
#include <random>
#include <vector>

#include <gtest/gtest.h>

#include "text/unicode.h"

namespace bitfold::test {
namespace {

using server::StopStrings;

TEST(StopStrings, HoldsBackOnlyWhatMayStartOne) {
  const std::vector<std::string> stops = {"</end>", "\n\n"};
  StopStrings filter(stops);
  EXPECT_EQ(filter.push("a </e"), "a ");
  EXPECT_EQ(filter.push("m>\n"), "</em>");
  EXPECT_EQ(filter.push("b<"), "\nb");
  EXPECT_FALSE(filter.found());
  EXPECT_EQ(filter.push("/end> c"), "");
  EXPECT_TRUE(filter.found());
  EXPECT_EQ(filter.push("d") + filter.finish(), "");
}

/// The definition: grow the text a byte at a time until it ends with a stop string, the longest if several.
std::optional<std::string> cut_at_stop(const std::string& text, const std::vector<std::string>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    for (size_t start = 0; start < end; ++start) {
      const std::string_view part = std::string_view(text).substr(start, end - start);
      if (std::ranges::count(stops, part) > 0) return text.substr(0, start);
    }
  }
  return std::nullopt;
}

TEST(StopStrings, AnyCuttingOfATextGivesTheSameValidResult) {
  std::mt19937 random(4);
  const auto random_text = [&](size_t length) {
    constexpr const char* kAlphabet[] = {"a", "é", "è", "€"};
    std::string text;
    while (length-- > 0) text += kAlphabet[random() % std::size(kAlphabet)];
    return text;
  };
  for (int trial = 0; trial < 1000; ++trial) {
    std::vector<std::string> stops(random() % 4);
    for (std::string& stop : stops) stop = random_text(1 + random() % 5);
    StopStrings filter(stops);
    std::string text;
    std::string shown;
    for (int i = 0; i < 8; ++i) {
      const std::string piece = random_text(random() % 4);
      text += piece;
      shown += filter.push(piece);
      ASSERT_FALSE(find_invalid_utf8(shown));
    }
    const std::optional<std::string> expected = cut_at_stop(text, stops);
    ASSERT_EQ(filter.found(), expected.has_value()) << text;
    ASSERT_EQ(shown + filter.finish(), expected.value_or(text)) << text;
  }
}

TEST(StopStrings, ASpecialTokenCanMatchButNeverComesOut) {
  const std::vector<std::string> stops = {"<s>user", "ab"};
  const auto shown = [&](std::string_view before, std::string_view special, std::string_view after) {
    StopStrings filter(stops);
    std::string text = filter.push(before);
    text += filter.push_unseen(special);
    text += filter.push(after);
    return text + filter.finish();
  };
  EXPECT_EQ(shown("x", "<s>", "users"), "x");
  EXPECT_EQ(shown("x", "<s>", "use"), "xuse");
  EXPECT_EQ(shown("xa", "<t>", "by"), "x");
  EXPECT_EQ(shown("x", "<tab>", "y"), "xy");
}

}  // namespace
}  // namespace bitfold::test
