#include "engine/chat/dialect.h"

#include <algorithm>

#include "base/strings.h"
#include "engine/chat/call_readers.h"

namespace bitfold {
namespace {

constexpr std::string_view kJsonCall = R"({"name": "NAME", "arguments": ARGUMENTS})";

/// The first whose sign a template has is its own.
constexpr Dialect kDialects[] = {
    // gpt-oss
    {.sign = "<|channel|>",
     .calls = {"", "<|call|>"},
     .read = read_harmony_call,
     .form = {"<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>ARGUMENTS"},
     .thinking = {"<|channel|>analysis<|message|>", "<|end|>"},
     .has_headers = true},
    // Gemma 4
    {.sign = "<|tool_call>",
     .calls = {"<|tool_call>", "<tool_call|>"},
     .read = read_gemma_call,
     .form = {.call = "<|tool_call>call:NAMEARGUMENTS<tool_call|>", .separator = "", .style = "gemma"},
     .thinking = {"<|channel>thought", "<channel|>"}},
    // Qwen3.5 and Qwen3-Coder
    {.sign = "<parameter=",
     .calls = {"<tool_call>", "</tool_call>"},
     .read = read_xml_call,
     .form = {.call = "<tool_call>\n<function=NAME>\nARGUMENTS\n</function>\n</tool_call>",
              .separator = "\n",
              .style = "qwen_xml"}},
    // Ministral 3 and Mistral Small 3.2
    {.sign = "[ARGS]",
     .calls = {"[TOOL_CALLS]", ""},
     .read = read_mistral_calls,
     .form = {"[TOOL_CALLS]NAME[ARGS]ARGUMENTS", ""},
     .thinking = {"[THINK]", "[/THINK]"},
     .has_short_ids = true},
    // Earlier Mistrals, and Mixtral
    {.sign = "[TOOL_CALLS]",
     .calls = {"[TOOL_CALLS]", ""},
     .read = read_json_calls,
     .form = {kJsonCall, ", ", "[TOOL_CALLS][", "]"},
     .has_short_ids = true},
    // LFM2 writes Python unless it is asked for JSON.
    {.sign = "List of tools: ",
     .calls = {"<|tool_call_start|>", "<|tool_call_end|>"},
     .read = read_python_calls,
     .form = {kJsonCall, ", ", "<|tool_call_start|>[", "]<|tool_call_end|>"}},
    // Llama 3.1 to 3.3
    {.sign = "Environment: ipython",
     .calls = {"<|python_tag|>", ""},
     .read = read_json_calls,
     .form = {R"({"name": "NAME", "parameters": ARGUMENTS})"},
     .has_bare_calls = true},
    // Hermes, Qwen2.5, Qwen3 and SmolLM3
    {.sign = "<tool_call>",
     .calls = {"<tool_call>", "</tool_call>"},
     .read = read_json_calls,
     .form = {"<tool_call>\n{\"name\": \"NAME\", \"arguments\": ARGUMENTS}\n</tool_call>", "\n"}},
};

}  // namespace

bool Dialect::uses(std::string_view spelling) const {
  const auto parts = {calls.open,
                      calls.close,
                      thinking.open,
                      thinking.close,
                      form.call,
                      has_headers ? harmony::kNextHeader : "",
                      form.style == "gemma" ? kGemmaQuote : ""};
  return std::ranges::any_of(parts, [&](std::string_view part) { return contains(part, spelling); });
}

const Dialect& dialect_of(const ChatTemplate& chat_template) {
  return *std::find_if(std::begin(kDialects), std::end(kDialects) - 1,
                       [&](const Dialect& dialect) { return chat_template.mentions(dialect.sign); });
}

}  // namespace bitfold
