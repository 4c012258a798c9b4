#include "engine/chat/reply.h"

#include <gmock/gmock.h>

#include "base/json/json.h"
#include "engine/chat/tool_history.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

constexpr std::string_view kTools = R"([{"function": {"name": "f", "parameters": {"properties": {
    "text": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "count": {"type": "integer"}}}}}])";

class Replies : public testing::Test {
 protected:
  static fs::path write(const fs::path& path) {
    write_tiny_model(path);
    return path;
  }

  /// As "reasoning|content|name arguments|...", by the dialect of a template that has `sign`.
  std::string parse(std::string_view sign, std::string_view text, ReplyParser::Setup setup = {}) const {
    setup.dialect = &dialect_of(ChatTemplate(sign, "a template"));
    setup.tools = checked_tools(JsonView::parse(kTools, "tools"));
    ReplyParser parser(tokenizer, setup);
    Reply reply;
    for (const Token token : tokenizer.encode(text, Tokenizer::Specials::Omit))
      reply.append(parser.push(token));
    reply.append(parser.finish());
    std::string summary = reply.reasoning + "|" + reply.content;
    for (const ToolCall& call : reply.calls)
      summary += "|" + call.name + " " + parse_json(call.arguments, "").dump();
    return summary;
  }

  const TempFolder folder;
  const Tokenizer tokenizer{write(folder / "model")};
};

TEST_F(Replies, EachFamilysCallsAreRead) {
  const std::string two = R"(|f {"text":"a \"é\"\n","count":2}|g {})";
  const std::string json = R"({"text": "a \"\u00e9\"\n", "count": 2})";
  EXPECT_EQ(parse("", "<think>\nHm.\n</think>\n\nSo.\n<tool_call>\n{\"name\": \"f\", \"arguments\": " + json +
                          "}\n</tool_call>\n<tool_call>{\"name\": \"g\"}</tool_call>\n"),
            "Hm.|So." + two);
  EXPECT_EQ(
      parse("<parameter=",
            "<tool_call>\n<function=f>\n<parameter=text>\na \"é\"\n\n</parameter>\n<parameter=count>\n2\n"
            "</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=g>\n</function>\n</tool_call>"),
      "|" + two);
  EXPECT_EQ(parse("<|tool_call>",
                  "<|channel>thought\nHm.<channel|><|tool_call>call:f{text:<|\"|>a \"é\"\n<|\"|>,count:2}"
                  "<tool_call|><|tool_call>call:g{}<tool_call|>"),
            "Hm.|" + two);
  EXPECT_EQ(
      parse("[ARGS]", "[THINK]Hm.[/THINK][TOOL_CALLS]f[ARGS]" + json + "[TOOL_CALLS]g[CALL_ID]a1[ARGS]{}"),
      "Hm.|" + two);
  EXPECT_EQ(parse("[TOOL_CALLS]", R"([TOOL_CALLS] [{"name": "f", "arguments": )" + json +
                                      R"(}, {"name": "g", "arguments": "{}"}])"),
            "|" + two);
  EXPECT_EQ(
      parse("List of tools: ", R"(<|tool_call_start|>[f(text='a "é"\n', count=2), g()]<|tool_call_end|>So.)"),
      "|So." + two);
  EXPECT_EQ(parse("Environment: ipython", R"({"name": "f", "parameters": {"count": 2}})"),
            R"(||f {"count":2})");
  EXPECT_EQ(parse("<|channel|>",
                  "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
                  R"(to=functions.f <|constrain|>json<|message|>{"count": 2})"),
            R"(Hm.||f {"count":2})");
  EXPECT_EQ(parse("<|channel|>",
                  "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>So."),
            "Hm.|So.");
}

TEST_F(Replies, OnlyTheSchemaTellsANumberFromATextInXml) {
  EXPECT_EQ(parse("<parameter=",
                  "<tool_call><function=f><parameter=text>\n12\n</parameter><parameter=count>12</parameter>"
                  "<parameter=other>[True]</parameter></function></tool_call>"),
            R"(||f {"text":"12","count":12,"other":[true]})");
}

TEST_F(Replies, WhatIsNoCallStaysAsItWasWritten) {
  for (const std::string text : {" a <tool_call> is a tag \n", R"(<tool_call>{"name": "f", "argu)", "<thin",
                                 "a <think>b</think> <", "\n"})
    EXPECT_EQ(parse("", text), "|" + text);
  EXPECT_EQ(parse("Environment: ipython", R"({"name": "Ada"})"), R"(|{"name": "Ada"})");
}

TEST_F(Replies, AMarkerWithinAStringEndsNothing) {
  EXPECT_EQ(parse("", R"(<tool_call>{"name": "f", "arguments": {"text": "</tool_call>"}}</tool_call>)"),
            R"(||f {"text":"</tool_call>"})");
  EXPECT_EQ(parse("", R"({"a": "<tool_call>"})", {.is_constrained = true}), R"(|{"a": "<tool_call>"})");
}

TEST_F(Replies, TextKeepsItsIndentationAndAGapForACall) {
  EXPECT_EQ(parse("", "<think>a</think>\n\n  b <tool_call>{\"name\": \"f\"}</tool_call> c"), "a|  b\nc|f {}");
}

TEST_F(Replies, PythonsEscapesAreRead) {
  EXPECT_EQ(parse("List of tools: ", R"(<|tool_call_start|>[f(text='\x41\d\'\\')])"),
            R"(||f {"text":"A\\d'\\"})");
}

TEST_F(Replies, NoWordIsLostAmongStrayMarkers) {
  const std::vector<std::string> pieces = {"<tool_call>",
                                           "</tool_call>",
                                           "<think>",
                                           "</think>",
                                           "[TOOL_CALLS]",
                                           "[ARGS]",
                                           "<|tool_call>",
                                           "<tool_call|>",
                                           "<|tool_call_start|>",
                                           "<|python_tag|>",
                                           "<function=",
                                           "{",
                                           "}",
                                           "[",
                                           "\"",
                                           "\\",
                                           ":",
                                           " ",
                                           "\n",
                                           "é",
                                           "word",
                                           "word"};
  std::mt19937 random(6);
  const auto words_in = [](std::string_view text) { return std::ranges::count(text, 'w'); };
  for (const char* sign : {"", "<parameter=", "<|tool_call>", "[ARGS]", "[TOOL_CALLS]",
                           "List of tools: ", "Environment: ipython"}) {
    for (int trial = 0; trial < 100; ++trial) {
      std::string text;
      for (size_t count = random() % 12; count > 0; --count) text += pieces[random() % pieces.size()];
      ASSERT_EQ(words_in(parse(sign, text)), words_in(text)) << sign << ": " << text;
    }
  }
}

TEST_F(Replies, ThePromptMayHaveOpenedTheThinking) {
  EXPECT_EQ(parse("", "Hm.\n</think>\n\nSo.", {.starts_in_thinking = true}), "Hm.|So.");
  EXPECT_EQ(parse("", "Cut sh", {.starts_in_thinking = true}), "Cut sh|");
}

TEST_F(Replies, WithoutParallelCallsTheFirstIsTheLast) {
  EXPECT_EQ(parse("", R"(<tool_call>[{"name": "f"}, {"name": "g"}]</tool_call>more)",
                  {.allows_parallel_calls = false}),
            "||f {}");
}

}  // namespace
}  // namespace bitfold::test
