#include "jobs/corpus/corpus.h"

#include <array>

#include <fmt/core.h>
#include <unistd.h>

#include "jobs/compress/calibration_text.h"
#include "jobs/stored_weights.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

using namespace std::string_literals;

fs::path write_chat_model(const fs::path& folder) {
  write_tiny_model(folder);
  write_text(
      folder / "chat_template.jinja",
      "<s>{% for m in messages %}{{ raise_exception('no tools') if m.role == 'tool' or 'tool_calls' in m }}"
      "{{ m.role }}:{{ m.content }}</s>{% endfor %}{{ 'assistant:' if add_generation_prompt }}");
  return folder;
}

class Corpus : public testing::Test {
 protected:
  /// The one window of a file, spelled out, with special tokens in square brackets.
  std::string spelled(const fs::path& file) const {
    const std::vector<Window> windows = read_windows(file, tokenizer, 1000, SIZE_MAX);
    std::string text;
    for (const Token token : windows.at(0)) {
      text += tokenizer.is_special(token) ? fmt::format("[{}]", tokenizer.bytes_of(token))
                                          : tokenizer.bytes_of(token);
    }
    return text;
  }

  std::string read(std::string_view contents, const std::string& name = "data") const {
    write_text(folder / name, contents);
    return spelled(folder / name);
  }

  auto reading(const std::string& contents, const std::string& name = "data") const {
    return [=, this] { read(contents, name); };
  }

  TempFolder folder;
  fs::path model = write_chat_model(folder / "model");
  Tokenizer tokenizer{model};
};

TEST_F(Corpus, RecordsGiveTheirTextWhateverTheirLayoutAndOtherFields) {
  for (const char* records : {
           "{\"text\": \"a}\\n\"}\n{\"text\": \"\\u00e9\"}",
           ("\uFEFF\r\n{\"id\": NaN, \"text\": \"a}\\n\", \"messages\": 2}\r\n\r\n{\"meta\": {\"text\": "
            "\"]\"}, \"text\": \"é\"}\r\n"),
           "[\n  {\n    \"text\": \"a}\\n\"\n  },\n  {\"text\": \"é\"}\n]\n",
           "{\n  \"text\": \"a}\\n\"\n}\n{\n  \"text\": \"é\"\n}\n",
           R"(["a}\n","é"])",
       }) {
    EXPECT_EQ(read(records), "[<s>]a}\n\n\né") << records;
  }
}

TEST_F(Corpus, ChatsGoThroughTheTemplateWithOneBos) {
  constexpr std::string_view kChat = "[<s>]user:a</s>[</s>]assistant:b[</s>]";
  EXPECT_EQ(read(R"({"text": "x", "messages": [{"role": "user", "content": "a</s>", "tool_calls": null},
                                               {"role": "assistant", "content": "b"}]}
                    {"conversations": []}
                    {"conversations": [{"from": "human", "value": "a</s>"}, {"from": "gpt", "value": "b"}]})"),
            fmt::format("{0}{0}", kChat));
}

TEST_F(Corpus, ProseWithBracketsStaysProse) {
  for (const std::string prose :
       {"[1] A note.", "{{Infobox}}\n", R"({"a": 1} is JSON.)", R"(["Hush," he said.] So.)"}) {
    EXPECT_EQ(read(prose), "[<s>]" + prose);
  }
}

TEST_F(Corpus, APipeIsReadOnce) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  constexpr std::string_view kRecord = R"({"text": "piped"})";
  ASSERT_EQ(write(ends[1], kRecord.data(), kRecord.size()), std::ssize(kRecord));
  close(ends[1]);
  EXPECT_EQ(spelled(fmt::format("/dev/fd/{}", ends[0])), "[<s>]piped");
  close(ends[0]);
}

TEST_F(Corpus, ABadRecordIsRefusedWithItsLine) {
  const std::string good = "{\"text\": \"a\"}\n\n";
  EXPECT_THAT(reading(good + R"({"prompt": "b"})"), fails_with("data, line 3", "no known kind"));
  EXPECT_THAT(reading(good + R"({"text": 7})"), fails_with("line 3", "no known kind"));
  EXPECT_THAT(reading(good + "{\"text\": \"b\"\n" + good), fails_with("line 3", "not valid JSON"));
  EXPECT_THAT(reading(good + R"({"text": "\u0000"})"), fails_with("line 3", "NUL"));
  EXPECT_THAT(reading(good + R"({"conversations": [{"from": "cat", "value": ""}]})"),
              fails_with("line 3", "cat"));
  EXPECT_THAT(reading(good + R"({"messages": [{"role": "tool"}]})"), fails_with("line 3", "no tools"));
  EXPECT_THAT(reading("[" + good), fails_with("cut short"));
  EXPECT_THAT(reading("[1,\n2]", "data.json"), fails_with("line 1", "no known kind"));
  EXPECT_THAT(reading("Some prose.", "data.jsonl"), fails_with("line 1", "not valid JSON"));
  fs::remove(model / "chat_template.jinja");
  EXPECT_THAT(reading(good + R"({"messages": [{"role": "user"}]})"),
              fails_with("line 3", "no chat template"));
}

TEST_F(Corpus, PackedDataIsNamed) {
  EXPECT_THAT(reading("PAR1\x15\x04\xFF\0PAR1"s), fails_with("Parquet", "read_parquet", "/data'"));
  EXPECT_THAT(reading("\x1F\x8B\x08"), fails_with("gzip -d"));
  EXPECT_EQ(read("PAR1 is a gene."), "[<s>]PAR1 is a gene.");
}

TEST_F(Corpus, CalibrationCanBeCheckedAhead) {
  Runtime runtime;
  const StoredWeights weights(model, runtime);
  EXPECT_NO_THROW(require_calibration_text(weights, {}));
  write_text(folder / "data", R"({"prompt": "a"})");
  EXPECT_THAT([&] { require_calibration_text(weights, {folder / "data"}); }, fails_with("no known kind"));
}

}  // namespace
}  // namespace bitfold::test
