#include "cli/template_variables.h"

#include "base/json/json.h"
#include "bitfold/error.h"

namespace bitfold::cli {
namespace {

Json parse_value(const std::string& text, const std::string& origin) {
  // As a string, Python's False would be true.
  if (text == "True" || text == "False") return text == "True";
  if (text == "None") return nullptr;
  try {
    return parse_json(text, origin);
  } catch (const Error&) {
    if (text.starts_with('[') || text.starts_with('{')) {
      throw UsageError(origin, "its value is not valid JSON",
                       "correct it, or put it in double quotes if it is text");
    }
    return text;
  }
}

}  // namespace

OptionSpec variable_option() {
  return {
      .name = "--var",
      .value = "NAME=VALUE",
      .help =
          "Set a variable of the chat template, such as enable_thinking=false; VALUE is JSON or plain text",
      .repeatable = true};
}

JsonView template_variables(const Options& options, const std::optional<JsonView>& request) {
  Json variables = Json::object();
  if (request) {
    if (const auto more = request->find("chat_template_kwargs")) {
      if (!more->is_object()) more->fail("is not an object", "give each variable by its name");
      variables = more->value();
    }
    for (const char* name : {"tools", "documents"}) {
      const std::optional<JsonView> list = request->find(name);
      if (list && !list->is_array()) list->fail("is not a list", "put it in square brackets");
      if (list) variables[name] = list->value();
    }
  }
  for (const std::string& setting : options.list("--var")) {
    const size_t equals = setting.find('=');
    if (equals == 0 || equals == std::string::npos) {
      throw UsageError("--var " + setting, "it is not NAME=VALUE",
                       "write, for instance, enable_thinking=false");
    }
    const std::string name = setting.substr(0, equals);
    variables[name] = parse_value(setting.substr(equals + 1), "--var " + name);
  }
  return JsonView::parse(dump_json(variables, -1), "--var");
}

}  // namespace bitfold::cli
