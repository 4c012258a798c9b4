#include "engine/chat/assistant.h"

#include <fmt/core.h>

#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "engine/chat/call_readers.h"
#include "engine/json_schema.h"

namespace bitfold {
namespace {

Json literal(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }
Json list_of(const char* type, const std::vector<Json>& elements) {
  return {{"type", type}, {"elements", elements}};
}
Json sequence(const std::vector<Json>& elements) { return list_of("sequence", elements); }
Json around(const char* type, Json content) { return {{"type", type}, {"content", std::move(content)}}; }

Json calls_format(const Dialect::Form& form, const JsonView& tools, const ReplyRules& rules,
                  bool is_parallel) {
  const size_t name_at = form.call.find("NAME");
  const size_t arguments_at = form.call.find("ARGUMENTS");
  const size_t name_end = name_at + std::string_view("NAME").size();
  std::vector<Json> choices;
  for (const JsonView& tool : tools.items()) {
    const JsonView function = tool.at("function");
    const std::string& name = function.at("name").string();
    if (rules.required_tool.value_or(name) != name) continue;
    choices.push_back(
        sequence({literal(fmt::format("{}{}{}", form.call.substr(0, name_at), name,
                                      form.call.substr(name_end, arguments_at - name_end))),
                  json_format(function.at("parameters"), form.style),
                  literal(form.call.substr(arguments_at + std::string_view("ARGUMENTS").size()))}));
  }
  const Json call = list_of("or", choices);
  const Json more = is_parallel && form.separator ? around("star", sequence({literal(*form.separator), call}))
                                                  : literal("");
  return sequence({literal(form.before), call, more, literal(form.after)});
}

/// The end of a prompt, with its special tokens spelled out.
std::string ending_of(std::span<const Token> prompt, const Tokenizer& tokenizer) {
  constexpr size_t kEnoughTokens = 48;
  std::string text;
  for (const Token token : prompt.last(std::min(prompt.size(), kEnoughTokens)))
    text += tokenizer.bytes_of(token);
  return std::string(trim(text));
}

}  // namespace

Assistant::Assistant(ChatTemplate chat_template, const Tokenizer& tokenizer)
    : template_(std::move(chat_template)),
      tokenizer_(tokenizer),
      dialect_(dialect_of(template_)),
      grammars_(tokenizer, [this](std::string_view spelling) { return dialect_.uses(spelling); }) {}

const ToolSupport& Assistant::tool_support() const {
  std::call_once(probing_, [&] { tool_support_ = ToolSupport::of(template_, dialect_); });
  return tool_support_;
}

ChatPrompt Assistant::prompt(const JsonView& messages, const ReplyRules& rules) const {
  ReplyParser::Setup parsing{
      .dialect = &dialect_,
      .allows_parallel_calls = rules.allows_parallel_calls && !rules.required_tool,
      .continues_text = rules.variables && rules.variables->boolean_or("continue_final_message", false),
      .is_constrained = rules.schema || rules.requires_call};
  if (rules.tools && !rules.tools->items().empty()) parsing.tools = checked_tools(*rules.tools);
  if (rules.requires_call && !parsing.tools)
    throw UsageError("the choice of tool", "there are no tools", "give some, or leave the choice out");
  if (rules.required_tool && find_function(parsing.tools.value().value(), *rules.required_tool) == nullptr)
    throw UsageError("the choice of tool",
                     fmt::format("no tool is called '{}'", printable(*rules.required_tool)),
                     "name one of the tools");
  if (parsing.continues_text && parsing.is_constrained)
    throw UsageError("continue_final_message", "a schema or a forced call holds for a whole message",
                     "leave one of them out");

  Json conversation = template_messages(messages, dialect_);
  Json variables = rules.variables ? rules.variables->value() : Json::object();
  if (parsing.tools || has_tool_use(messages)) {
    const Json* tools = parsing.tools ? &parsing.tools->value() : nullptr;
    conversation = with_tools_in_text(conversation, tools, dialect_, tool_support());
    if (tools != nullptr && tool_support().shows_tools) variables["tools"] = *tools;
  }
  std::vector<Token> tokens = template_.encode(
      tokenizer_, JsonView::parse(dump_json(conversation, -1), messages.origin()),
      JsonView::parse(dump_json(variables, -1), "the template's variables"), rules.special_tokens);

  const std::string ending = ending_of(tokens, tokenizer_);
  parsing.starts_in_thinking = ending.ends_with(dialect_.thinking.open);
  if (!parsing.is_constrained) return {std::move(tokens), nullptr, std::move(parsing)};
  const bool may_think =
      template_.mentions(dialect_.thinking.close) && !ending.ends_with(dialect_.thinking.close);
  const JsonView& subject = rules.requires_call ? parsing.tools.value() : rules.schema.value();
  return {std::move(tokens), grammars_.compile(reply_format(rules, parsing, may_think), subject.origin()),
          std::move(parsing)};
}

Json Assistant::reply_format(const ReplyRules& rules, const ReplyParser::Setup& parsing,
                             bool may_think) const {
  std::vector<Json> answers;
  if (parsing.tools)
    answers.push_back(calls_format(dialect_.form, *parsing.tools, rules, parsing.allows_parallel_calls));
  if (!rules.requires_call)
    answers.push_back(sequence({literal(dialect_.has_headers ? harmony::kFinalHeader : ""),
                                json_text_format(rules.schema.value())}));
  Json answer = list_of("or", answers);
  if (!may_think && !parsing.starts_in_thinking) return answer;

  const Json thoughts = {{"type", "tag"},
                         {"begin", parsing.starts_in_thinking ? "" : dialect_.thinking.open},
                         {"content", {{"type", "any_text"}}},
                         {"end", dialect_.thinking.close}};
  const Json gap =
      dialect_.has_headers ? literal(harmony::kNextHeader) : Json{{"type", "regex"}, {"pattern", "\n{0,2}"}};
  const Json thinking = sequence({thoughts, gap});
  return sequence({parsing.starts_in_thinking ? thinking : around("optional", thinking), answer});
}

}  // namespace bitfold
