// A CallReader for each syntax. Each is given what lies between its dialect's markers.
#pragma once

#include "engine/chat/dialect.h"

namespace bitfold {

constexpr std::string_view kGemmaQuote = "<|\"|>";

/// {"name": "f", "arguments": {"a": 1}}, with "parameters" for "arguments" too, or a list of those.
std::optional<std::vector<ToolCall>> read_json_calls(std::string_view text, const Json& tools);
/// [f(a=1), g(b="x")], or JSON.
std::optional<std::vector<ToolCall>> read_python_calls(std::string_view text, const Json& tools);
/// f[ARGS]{"a": 1}[TOOL_CALLS]g[ARGS]{}
std::optional<std::vector<ToolCall>> read_mistral_calls(std::string_view text, const Json& tools);
/// <function=f><parameter=a>1</parameter></function>, where only the schema tells a number from a text.
std::optional<std::vector<ToolCall>> read_xml_call(std::string_view text, const Json& tools);
/// call:f{a:1,b:<|"|>x<|"|>}
std::optional<std::vector<ToolCall>> read_gemma_call(std::string_view text, const Json& tools);
/// A header that has to=functions.f, and then {"a": 1}.
std::optional<std::vector<ToolCall>> read_harmony_call(std::string_view text, const Json& tools);

/// The function of this name in OpenAI's list of tools, or null.
const Json* find_function(const Json& tools, std::string_view name);

}  // namespace bitfold
