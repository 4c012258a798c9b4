#include "text/tokenizer.h"

#include <random>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "base/strings.h"
#include "base/unsupported.h"
#include "support/errors.h"
#include "support/temp_folder.h"
#include "text/byte_level.h"
#include "text/normalizer.h"
#include "text/pre_tokenizer.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

using test::fails_with;
using testing::ElementsAre;
using Strings = std::vector<std::string>;
using Tokens = std::vector<Token>;

/// `stages` are members of tokenizer.json, each with a comma after it; `model` are those of its model.
Tokenizer load(std::string_view stages, std::string_view model, std::string_view config = "{}") {
  const test::TempFolder folder;
  write_text(folder / "tokenizer.json", fmt::format(R"({{{} "model": {{{}}}}})", stages, model));
  write_text(folder / "tokenizer_config.json", config);
  return Tokenizer(folder.path());
}

constexpr std::string_view kLetters = R"(
    "vocab": {"a": 0, "b": 1, "c": 2, " ": 3, "bc": 4, "aa": 5, "ab": 6, "cab": 7, "?": 8},
    "merges": ["b c", ["a", "a"], "a b"])";

/// Llama 2's steps. A byte's id is its value.
Tokenizer byte_fallback_tokenizer() {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) bytes += fmt::format(R"("<0x{0:02X}>": {0}, )", byte);
  return load(R"(
      "added_tokens": [{"content": "<s>", "special": true}],
      "normalizer": {"type": "Sequence", "normalizers": [
          {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
      "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [259]}},
          "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
      "decoder": {"type": "Sequence", "decoders": [
          {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
          {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},)",
              R"("byte_fallback": true, "merges": ["▁ a"], "vocab": {)" + bytes +
                  R"("▁": 256, "a": 257, "▁a": 258})");
}

/// GPT-2's steps. A byte's id is its value.
Tokenizer byte_level_tokenizer() {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) {
    const std::string spelled = to_byte_level(std::string(1, static_cast<char>(byte)));
    bytes += fmt::format(R"("{}{}": {}, )", byte == '"' || byte == '\\' ? "\\" : "", spelled, byte);
  }
  return load(
      R"("pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"},)",
      R"("merges": ["Ġ a"], "vocab": {)" + bytes + R"("Ġa": 256})");
}

Tokens encode(const Tokenizer& tokenizer, std::string_view text) {
  return tokenizer.encode(text, Tokenizer::Specials::Omit);
}

/// What each token gives, then what `finish` does.
Strings stream(const Tokenizer& tokenizer, const Tokens& tokens, bool continues_text = false) {
  TextStream text(tokenizer, continues_text);
  Strings pieces;
  for (const Token token : tokens) pieces.push_back(text.push(token));
  pieces.push_back(text.finish());
  return pieces;
}

Strings words(std::string_view step, std::string_view text) {
  Strings found;
  PreTokenizer(JsonView::parse(step, "tokenizer.json")).for_each_word({text, true}, [&](Piece word) {
    found.emplace_back(word.text);
  });
  return found;
}

Strings split_at(std::string_view regex, std::string_view behavior, bool invert, std::string_view text) {
  std::string escaped;
  for (const char c : regex) escaped.append(c == '\\' ? 2 : 1, c);
  return words(
      fmt::format(R"({{"type": "Split", "pattern": {{"Regex": "{}"}}, "behavior": "{}", "invert": {}}})",
                  escaped, behavior, invert),
      text);
}

Strings matches(std::string_view regex, std::string_view text) {
  return split_at(regex, "Removed", true, text);
}

std::string normalize(std::string_view type, std::string_view text) {
  return Normalizer(JsonView::parse(fmt::format(R"({{"type": "{}"}})", type), "tokenizer.json")).apply(text);
}

TEST(Bpe, MergesByRankThenFromTheLeft) {
  const Tokenizer tokenizer = load("", kLetters);
  EXPECT_EQ(encode(tokenizer, "abc"), (Tokens{0, 4}));
  EXPECT_EQ(encode(tokenizer, "aaab"), (Tokens{5, 6}));
  EXPECT_EQ(encode(tokenizer, ""), Tokens{});
  EXPECT_EQ(encode(tokenizer, std::string(200'000, 'a')), Tokens(100'000, 5));
}

TEST(Bpe, FollowsItsOptions) {
  const auto with = [](const char* options) { return load("", options + std::string(kLetters)); };
  EXPECT_EQ(encode(with(""), "cab"), (Tokens{2, 6}));
  EXPECT_EQ(encode(with(R"("ignore_merges": true,)"), "cab"), Tokens{7});
  EXPECT_EQ(encode(with(R"("unk_token": "?",)"), "xycz"), (Tokens{8, 8, 2, 8}));
  EXPECT_EQ(encode(with(R"("unk_token": "?", "fuse_unk": true,)"), "xycz"), (Tokens{8, 2, 8}));
}

TEST(PreTokenizer, KeepsDelimitersAsTold) {
  EXPECT_THAT(split_at("-", "Removed", false, "a--b-"), ElementsAre("a", "b"));
  EXPECT_THAT(split_at("-", "Isolated", false, "a--b-"), ElementsAre("a", "-", "-", "b", "-"));
  EXPECT_THAT(split_at("-", "MergedWithPrevious", false, "a--b-"), ElementsAre("a-", "-", "b-"));
  EXPECT_THAT(split_at("-", "MergedWithNext", false, "a--b-"), ElementsAre("a", "-", "-b", "-"));
  EXPECT_THAT(split_at("-", "Contiguous", false, "a--b-"), ElementsAre("a", "--", "b", "-"));
  EXPECT_THAT(split_at("-", "MergedWithNext", true, "a--b-"), ElementsAre("a-", "-", "b-"));
  EXPECT_THAT(split_at("(?=é)", "Isolated", false, "éaé"), ElementsAre("éa", "é"));
}

TEST(PreTokenizer, ReadsPatternsAsOnigurumaDoes) {
  EXPECT_THAT(matches(R"(\s+)", "a\u180E\u00A0\u0085b"), ElementsAre("\u00A0\u0085"));
  EXPECT_THAT(matches(R"(\w+)", "e\u0301_x y"), ElementsAre("e\u0301_x", "y"));
  EXPECT_THAT(matches(R"(\p{N}{1,3}+)", "12345"), ElementsAre("12345"));
  EXPECT_THAT(matches(R"(\p{Han}+)", "中\U00031350。文"), ElementsAre("中\U00031350", "文"));
  EXPECT_THAT(matches(R"([^\s[.,]]+)", "a.b c]"), ElementsAre("a", "b", "c]"));
  EXPECT_THAT(matches(R"(^\h{,2}\u0021)", "x\nfF!"), ElementsAre("fF!"));
  EXPECT_THAT([] { matches("[a-z&&b]", "a"); }, fails_with("tokenizer.json", "&&"));
  EXPECT_THAT([] { matches("(a", "a"); }, fails_with("tokenizer.json", "does not compile"));
}

TEST(PreTokenizer, StopsARunawayPatternButNotALongMatch) {
  EXPECT_THAT([] { matches("(a|aa)+$", std::string(100, 'a') + "b"); },
              fails_with("tokenizer.json", "runs away"));
  EXPECT_THAT([] { matches("(?>a*)[bc]", std::string(100'000, 'a')); }, fails_with("runs away"));
  const std::string spaces(300'000, ' ');
  EXPECT_THAT(matches(R"(\s*[\r\n]+|(?:\s|_)+)", spaces + "a"), ElementsAre(spaces));
}

TEST(Normalizer, AppliesUnicodeForms) {
  EXPECT_EQ(normalize("NFC", "a\u0301\u0323ﬁ"), "\u1EA1\u0301ﬁ");
  EXPECT_EQ(normalize("NFC", "\u1100\u1161\u11A7"), "가\u11A7");
  EXPECT_EQ(normalize("NFKD", "éﬁ"), "e\u0301fi");
  EXPECT_EQ(normalize("Lowercase", "İÉ"), "i\u0307é");
}

TEST(AddedTokens, AreFoundFirstAndFollowTheirFlags) {
  const Tokenizer tokenizer = load(R"("normalizer": {"type": "Lowercase"}, "added_tokens": [
      {"content": "<x>", "special": true}, {"content": "<x>b", "special": true},
      {"content": "<l>", "lstrip": true}, {"content": "<r>", "rstrip": true},
      {"content": "CC", "single_word": true, "normalized": true}],)",
                                   kLetters);
  EXPECT_EQ(encode(tokenizer, "a<x>b<x>"), (Tokens{0, 10, 9}));
  EXPECT_EQ(encode(tokenizer, "a \t<l> <r>  b"), (Tokens{0, 11, 3, 12, 1}));
  EXPECT_EQ(encode(tokenizer, "Cc acc"), (Tokens{13, 3, 0, 2, 2}));
  EXPECT_EQ(tokenizer.vocabulary_size(), 14);
  EXPECT_TRUE(tokenizer.is_special(9));
  EXPECT_FALSE(tokenizer.is_special(11));
}

TEST(AddedTokens, ComeFromTheConfigToo) {
  const Tokenizer tokenizer = load("", kLetters, R"({"eos_token": {"content": "<end>"}, "add_eos_token": true,
      "added_tokens_decoder": {"10": {"content": "<end>"}, "9": {"content": "<tool>"}}})");
  EXPECT_EQ(tokenizer.encode("<end>a<tool>", Tokenizer::Specials::Add), (Tokens{10, 0, 9}));
  EXPECT_EQ(tokenizer.eos(), 10);
  EXPECT_EQ(load("", kLetters).eos(), std::nullopt);
}

TEST(AddedTokens, ComeFromTheOlderFilesUnlessTheConfigNumbersThem) {
  const test::TempFolder folder;
  write_text(folder / "tokenizer.json", fmt::format(R"({{"model": {{{}}}}})", kLetters));
  write_text(folder / "added_tokens.json", R"({"<end>": 10, "<tool>": 9})");
  write_text(folder / "special_tokens_map.json", R"({"eos_token": "<end>"})");
  const Tokenizer older(folder.path());
  EXPECT_EQ(encode(older, "<end>a<tool>"), (Tokens{10, 0, 9}));
  EXPECT_EQ(older.eos(), 10);
  EXPECT_FALSE(older.is_special(9));
  write_text(folder / "tokenizer_config.json", R"({"added_tokens_decoder": {}})");
  EXPECT_EQ(encode(Tokenizer(folder.path()), "<end>a<tool>"), Tokens{0});
}

TEST(AddedTokens, AreSplitIfTheyAreSpecialAndTheConfigSaysSo) {
  constexpr std::string_view kAdded =
      R"("added_tokens": [{"content": "ca", "special": true}, {"content": "cc"}],)";
  EXPECT_EQ(encode(load(kAdded, kLetters), "cacc"), (Tokens{9, 10}));
  EXPECT_EQ(encode(load(kAdded, kLetters, R"({"split_special_tokens": true})"), "cacc"), (Tokens{2, 0, 10}));
}

TEST(Tokenizer, RunsTheStepsOfItsClassIfTheyFitTheVocabulary) {
  constexpr std::string_view kModel = R"("vocab": {"a": 0, "▁": 1, "Ġ": 2}, "merges": [])";
  constexpr std::string_view kBytes = R"("pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},)";
  constexpr std::string_view kLlama = R"({"tokenizer_class": "LlamaTokenizerFast"})";
  EXPECT_EQ(encode(load("", kModel, kLlama), "a a"), (Tokens{1, 0, 1, 0}));
  EXPECT_EQ(encode(load(kBytes, kModel, kLlama), "a a"), (Tokens{0, 2, 0}));
  EXPECT_EQ(
      encode(load(kBytes, kModel, R"({"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": true})"), "a"),
      (Tokens{2, 0}));
}

TEST(Tokenizer, RefusesByNameWhatItDoesNotFollow) {
  for (const auto& [config, name] : std::initializer_list<std::pair<const char*, const char*>>{
           {R"({"tokenizer_class": "CLIPTokenizer"})", "CLIPTokenizer"},
           {R"({"fast_tokenizer_files": ["tokenizer.4.0.json"]})", "fast_tokenizer_files"},
           {R"({"clean_up_tokenization_spaces": true,
                "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": true})",
            "for_bpe"}}) {
    const std::string_view text = config;
    EXPECT_THAT([&] { load("", kLetters, text); }, fails_with<Unsupported>("tokenizer_config.json", name));
  }
  const Tokenizer code_llama = load("", kLetters, R"({"tokenizer_class": "CodeLlamaTokenizer"})");
  EXPECT_THAT([&] { encode(code_llama, "a<FILL_ME>b"); }, fails_with("infilling"));
}

TEST(Tokenizer, AddsSpecialsOnlyWhenAsked) {
  const Tokenizer tokenizer = byte_fallback_tokenizer();
  EXPECT_EQ(tokenizer.prefix(), Tokens{259});
  EXPECT_EQ(tokenizer.encode("a é", Tokenizer::Specials::Add), (Tokens{259, 258, 256, 0xC3, 0xA9}));
  EXPECT_EQ(encode(tokenizer, "a"), Tokens{258});
}

TEST(Tokenizer, NamesWhatIsWrong) {
  const auto loading = [](std::string_view stages, std::string_view model = kLetters) {
    return [=] { load(stages, model); };
  };
  EXPECT_THAT(loading(R"("normalizer": {"type": "Nmt"},)"), fails_with("tokenizer.json", "Nmt", "NFC"));
  EXPECT_THAT(loading(R"("pre_tokenizer": {"type": "UnicodeScripts"},)"), fails_with("UnicodeScripts"));
  EXPECT_THAT(loading(R"("decoder": {"type": "CTC"},)"), fails_with("decoder.type", "CTC"));
  EXPECT_THAT(loading("", R"("type": "WordLevel")"), fails_with<Unsupported>("WordLevel", "BPE"));
  EXPECT_THAT(loading("", R"("vocab": {"a": 0}, "merges": ["a a"])"), fails_with("merges[0]", "\"aa\""));
  EXPECT_THAT(loading("", R"("vocab": {"a": 0}, "merges": [["a"]])"), fails_with("two tokens"));
  EXPECT_THAT(loading("", R"("vocab": {"a": 4000000000}, "merges": [])"), fails_with("below 2^24"));
  const Strings doublings(40, R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})");
  const std::string bomb = R"("normalizer": {"type": "Sequence", "normalizers": [)" + join(doublings) + "]},";
  EXPECT_THAT(loading(bomb), fails_with("times longer"));

  const auto bad_text = [] {
    load("", kLetters).encode("ab\xED\xA0\x80", Tokenizer::Specials::Add, "notes.txt");
  };
  EXPECT_THAT(bad_text, fails_with("notes.txt", "UTF-8 at byte 2"));

  const test::TempFolder folder;
  EXPECT_THAT([&] { Tokenizer{folder.path()}; }, fails_with("no tokenizer.json", "copy"));
  write_text(folder / "tokenizer.model", "");
  EXPECT_THAT([&] { Tokenizer{folder.path()}; }, fails_with("no tokenizer.json", "save_pretrained"));
}

TEST(Tokenizer, GivesTheBytesOfOneToken) {
  for (const Tokenizer& tokenizer : {byte_level_tokenizer(), byte_fallback_tokenizer()}) {
    for (Token byte = 0; byte < 256; ++byte)
      EXPECT_EQ(tokenizer.bytes_of(byte), std::string(1, static_cast<char>(byte)));
    EXPECT_EQ(tokenizer.bytes_of(1 << 30), "");
  }
  EXPECT_EQ(byte_fallback_tokenizer().bytes_of(258), " a");
}

TEST(TextStream, HoldsBackPartsOfCharacters) {
  for (const Tokenizer& tokenizer : {byte_level_tokenizer(), byte_fallback_tokenizer()}) {
    EXPECT_THAT(stream(tokenizer, {0xE4, 0xB8, 0xAD}), ElementsAre("", "", "中", ""));
    EXPECT_THAT(stream(tokenizer, {0xE4, 'x', 0xFF, 0xF0}),
                ElementsAre("", "\uFFFDx", "\uFFFD", "", "\uFFFD"));
    EXPECT_THAT(stream(tokenizer, {-1, 259, 1 << 30}), ElementsAre("", "", "", ""));
  }
}

TEST(TextStream, StripsTheFirstSpaceOnlyAtTheStartOfAText) {
  const Tokenizer tokenizer = byte_fallback_tokenizer();
  EXPECT_THAT(stream(tokenizer, {259, 258, 258}), ElementsAre("", "a", " a", ""));
  EXPECT_THAT(stream(tokenizer, {258, 258}, true), ElementsAre(" a", " a", ""));
}

TEST(TextStream, UndoesEncodingAndGivesValidTextForAnyTokens) {
  const Strings parts = {" ", " ", "a", "\n", "7", "é", "\u0301", "中", "😀", std::string(1, '\0')};
  std::mt19937 random(1);
  for (const Tokenizer& tokenizer : {byte_level_tokenizer(), byte_fallback_tokenizer()}) {
    for (int round = 0; round < 200; ++round) {
      std::string text;
      Tokens noise;
      for (size_t left = random() % 20; left > 0; --left) {
        text += parts[random() % parts.size()];
        noise.push_back(static_cast<Token>(random() % 270));
      }
      ASSERT_EQ(join(stream(tokenizer, encode(tokenizer, text)), ""), text);
      for (const std::string& piece : stream(tokenizer, noise)) ASSERT_FALSE(find_invalid_utf8(piece));
    }
  }
}

}  // namespace
}  // namespace bitfold
