#include "base/files/text_file.h"

#include "support/errors.h"

namespace bitfold::test {
namespace {

using namespace std::string_literals;

TEST(TextFile, TheByteOrderMarkChoosesTheEncoding) {
  for (const std::string& bytes :
       {"中\n"s, "\xEF\xBB\xBF中\n"s, "\xFF\xFE\x2D\x4E\n\0"s, "\xFE\xFF\x4E\x2D\0\n"s,
        "\xFF\xFE\0\0\x2D\x4E\0\0\n\0\0\0"s, "\0\0\xFE\xFF\0\0\x4E\x2D\0\0\0\n"s}) {
    EXPECT_EQ(decode_text(bytes, "a.txt"), "中\n");
  }
  EXPECT_EQ(decode_text("", "a.txt"), "");
}

TEST(TextFile, EveryLineEndIsALineFeed) {
  EXPECT_EQ(decode_text("a\rb\r\nc\n\r\r\nd\r", "a.txt"), "a\nb\nc\n\n\nd\n");
  EXPECT_EQ(decode_text("a\rb\r\n", "a.txt", LineEnds::AsStored), "a\rb\r\n");
}

TEST(TextFile, WhatDoesNotDecodeIsRefused) {
  EXPECT_THAT([] { decode_text("caf\xE9 ", "a.txt"); }, fails_with("a.txt", "not valid UTF-8 at byte 3"));
  EXPECT_THAT([] { decode_text("\xFF\xFE\x3D\xD8x\0"s, "a.txt"); },
              fails_with("not valid UTF-16LE at byte 2"));
  EXPECT_THAT([] { decode_text("\xFF\xFEx\0y"s, "a.txt"); }, fails_with("not valid UTF-16LE at byte 4"));
  EXPECT_THAT([] { decode_text("h\0i\0"s, "a.txt"); }, fails_with("NUL in line 1", "no byte-order mark"));
}

}  // namespace
}  // namespace bitfold::test
