#include "text/chat_template.h"

#include <array>
#include <map>

#include "base/json.h"
#include "base/model_file.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/template.h"

namespace bitfold {
namespace {

/// Templates such as Phi-3's build a special token from a role: `'<|' + role + '|>'`. Only these roles may.
constexpr auto kKnownRoles = std::to_array<std::string_view>(
    {"system", "developer", "user", "assistant", "model", "tool", "function", "ipython", "observation"});

struct Source {
  std::string text;
  std::string origin;  ///< with no folder
};

/// A model may have a second template for conversations with tools.
struct Sources {
  std::optional<Source> usual;
  std::optional<Source> with_tools;
};

using SpecialTokens = std::map<std::string, std::string>;

std::optional<Source> read_source(const fs::path& path) {
  if (!has_model_file(path)) return std::nullopt;
  if (fs::file_size(path) > jinja::kMaxSourceBytes) {
    throw Error(path.string(),
                "the template has more than " + format_count(jinja::kMaxSourceBytes) + " bytes",
                "check where it came from");
  }
  Source source{read_text(path), path.filename()};
  refuse_lfs_pointer(source.text, path.string());
  return source;
}

Sources find_sources(const fs::path& folder, const std::optional<JsonView>& config) {
  Sources sources{read_source(folder / "chat_template.jinja"),
                  read_source(folder / "additional_chat_templates" / "tool_use.jinja")};
  const std::optional<JsonView> stored = config ? config->find("chat_template") : std::nullopt;
  if (sources.usual || !stored) return sources;
  const auto take = [&](const std::string& name, const JsonView& text) {
    if (name != "default" && name != "tool_use") return;
    (name == "default" ? sources.usual : sources.with_tools) =
        Source{text.string(), R"(tokenizer_config.json, "chat_template")"};
  };
  if (stored->is_array()) {
    for (const JsonView& named : stored->items()) take(named.at("name").string(), named.at("template"));
  } else if (stored->is_object()) {
    for (const auto& [name, text] : stored->members()) take(name, text);
  } else {
    take("default", *stored);
  }
  return sources;
}

std::optional<JsonView> read_config(const fs::path& folder) {
  return JsonView::read_if_present(folder / "tokenizer_config.json");
}

/// A token is a string, or an object with its flags.
void add_token(const std::string& name, const JsonView& token, SpecialTokens& tokens) {
  if (token.is_null()) tokens.erase(name);
  if (token.is_string()) tokens[name] = token.string();
  if (token.is_object()) tokens[name] = token.at("content").string();
}

void add_tokens(const JsonView& file, SpecialTokens& tokens) {
  for (const auto& [key, value] : file.members()) {
    if (key.ends_with("_token")) add_token(key, value, tokens);
    if (key != "extra_special_tokens" || !value.is_object()) continue;
    for (const auto& [name, token] : value.members()) add_token(name, token, tokens);
  }
}

SpecialTokens special_tokens(const fs::path& folder, const std::optional<JsonView>& config) {
  SpecialTokens tokens;
  if (config) add_tokens(*config, tokens);
  // Only a config from before "added_tokens_decoder" yields to the older file.
  if (config && config->has("added_tokens_decoder")) return tokens;
  if (const auto older = JsonView::read_if_present(folder / "special_tokens_map.json"))
    add_tokens(*older, tokens);
  return tokens;
}

std::string joined_text(const JsonView& parts) {
  std::vector<std::string> texts;
  for (const JsonView& part : parts.items()) {
    if (!part.is_object() || part.string_or("type", "") != "text") {
      part.fail("is not a text part", R"(give only parts like {"type": "text", "text": "..."})");
    }
    texts.push_back(part.at("text").string());
  }
  return join(texts, "\n");
}

Json checked_messages(const JsonView& messages) {
  constexpr std::string_view kFix = R"(give a list like [{"role": "user", "content": "Hello"}])";
  if (!messages.is_array() || messages.value().empty()) messages.fail("is not a list of messages", kFix);
  Json checked = Json::array();
  for (const JsonView& message : messages.items()) {
    if (!message.is_object() || !message.has("role") || !message.at("role").is_string()) {
      message.fail("is not a message with a role", kFix);
    }
    checked.push_back(message.value());
    const std::optional<JsonView> content = message.find("content");
    if (content && content->is_array()) checked.back()["content"] = joined_text(*content);
  }
  return checked;
}

}  // namespace

struct ChatTemplate::Parts {
  jinja::Template usual;
  /// Parsed on use, so that a fault in it does not stop conversations without tools.
  std::optional<Source> with_tools;
  jinja::OwnStrings own{.roles = kKnownRoles};

  jinja::Rendering render(const JsonView& messages, const std::optional<JsonView>& variables) const {
    Json all = variables ? variables->value() : Json::object();
    all["messages"] = checked_messages(messages);
    all.emplace("add_generation_prompt", true);
    all.emplace("tools", nullptr);
    all.emplace("documents", nullptr);
    if (all["tools"].is_null() || !with_tools) return usual.render(all, own);
    return jinja::Template(with_tools->text, with_tools->origin).render(all, own);
  }
};

bool ChatTemplate::is_in(const fs::path& folder) {
  return find_sources(folder, read_config(folder)).usual.has_value();
}

ChatTemplate::ChatTemplate(const fs::path& folder) {
  const std::optional<JsonView> config = read_config(folder);
  auto [usual, with_tools] = find_sources(folder, config);
  if (!usual) {
    throw Error(folder.string(), with_tools ? "it has no default chat template" : "it has no chat template",
                "use an instruction-tuned model, or put a template in its chat_template.jinja");
  }
  parts_ = std::make_shared<const Parts>(Parts{
      {usual->text, usual->origin}, std::move(with_tools), {special_tokens(folder, config), kKnownRoles}});
}

ChatTemplate::ChatTemplate(std::string_view source, std::string origin)
    : parts_(std::make_shared<const Parts>(Parts{{source, std::move(origin)}})) {}

std::string ChatTemplate::render(const JsonView& messages, const std::optional<JsonView>& variables) const {
  return parts_->render(messages, variables).text;
}

std::vector<Token> ChatTemplate::encode(const Tokenizer& tokenizer, const JsonView& messages,
                                        const std::optional<JsonView>& variables,
                                        SpecialTokensInMessages spelled) const {
  jinja::Rendering prompt = parts_->render(messages, variables);
  if (spelled == SpecialTokensInMessages::AsTokens) prompt.foreign.clear();
  return tokenizer.encode_prompt(prompt.text, prompt.foreign, messages.origin());
}

}  // namespace bitfold
