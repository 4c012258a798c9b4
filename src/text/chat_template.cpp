#include "text/chat_template.h"

#include <algorithm>
#include <array>

#include "base/files/model_file.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "containers/container.h"
#include "text/jinja/budget.h"
#include "text/jinja/template.h"
#include "text/tokenizer_config.h"
#include "text/unicode.h"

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

bool has_template_files(const fs::path& folder) {
  std::error_code absent;
  return std::ranges::any_of(fs::directory_iterator(folder, absent), [](const fs::directory_entry& entry) {
    return entry.path().extension() == ".jinja";
  });
}

/// Any template in a file puts all those in the config out of use.
Sources find_sources(const fs::path& folder) {
  const fs::path more = folder / "additional_chat_templates";
  Sources sources{read_source(more / "default.jinja"), read_source(more / "tool_use.jinja")};
  if (!sources.usual) sources.usual = read_source(folder / "chat_template.jinja");
  if (sources.usual || has_template_files(more)) return sources;
  const std::optional<JsonView> config = read_side_json(folder, "tokenizer_config.json");
  const std::optional<JsonView> stored = config ? config->find("chat_template") : std::nullopt;
  if (!stored) return sources;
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

jinja::OwnStrings own_strings(const TokenizerConfig& config) {
  jinja::OwnStrings own{.roles = kKnownRoles};
  for (const auto& [role, token] : config.named_tokens) own.variables.emplace(role, token.content);
  return own;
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

/// Put after the content of a message that is to be continued, to see where the template puts its end, and
/// whether it keeps white space there.
constexpr std::string_view kEndOfContent = "END_OF_FINAL_MESSAGE ";

void cut_at_end_of_content(std::string& prompt, const JsonView& last_message) {
  const size_t end = prompt.find(trim(kEndOfContent));
  if (end != prompt.rfind(trim(kEndOfContent))) {
    last_message.fail("is written more than once by the template, so it cannot be continued",
                      "leave out continue_final_message");
  }
  if (end == prompt.npos) {
    last_message.fail("cannot be continued, since the template leaves its content out",
                      "leave out continue_final_message");
  }
  const bool is_trimmed = !prompt.substr(end).starts_with(kEndOfContent);
  prompt.resize(end);
  if (is_trimmed) prompt.resize(strip_trailing_space(prompt).size());
}

}  // namespace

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

struct ChatTemplate::Parts {
  std::string source;
  jinja::Template usual;
  /// Parsed on use, so that a fault in it does not stop conversations without tools.
  std::optional<Source> with_tools;
  jinja::OwnStrings own{.roles = kKnownRoles};

  jinja::Rendering render(const JsonView& messages, const std::optional<JsonView>& variables) const {
    Json all = variables ? variables->value() : Json::object();
    all["messages"] = checked_messages(messages);
    const bool continues = variables && variables->boolean_or("continue_final_message", false);
    if (continues) {
      Json& content = all["messages"].back()["content"];
      if (!content.is_string())
        messages.items().back().fail("has no text to continue", "give it some content");
      content.get_ref<std::string&>() += kEndOfContent;
    }
    all.emplace("add_generation_prompt", !continues);
    all.emplace("tools", nullptr);
    all.emplace("documents", nullptr);
    jinja::Rendering prompt = all["tools"].is_null() || !with_tools
                                  ? usual.render(all, own)
                                  : jinja::Template(with_tools->text, with_tools->origin).render(all, own);
    if (continues) cut_at_end_of_content(prompt.text, messages.items().back());
    return prompt;
  }
};

std::pair<std::optional<std::string>, std::optional<std::string>> ChatTemplate::texts_in(
    const fs::path& folder) {
  const auto text_of = [](const std::optional<Source>& source) {
    return source ? std::optional(source->text) : std::nullopt;
  };
  const Sources sources = find_sources(folder);
  return {text_of(sources.usual), text_of(sources.with_tools)};
}

bool ChatTemplate::is_in(const fs::path& folder) { return find_sources(folder).usual.has_value(); }

ChatTemplate::ChatTemplate(const fs::path& folder) {
  auto [usual, with_tools] = find_sources(folder);
  if (!usual) {
    throw Error(folder.string(), with_tools ? "it has no default chat template" : "it has no chat template",
                "use an instruction-tuned model, or put a template in its chat_template.jinja");
  }
  parts_ = std::make_shared<const Parts>(Parts{usual->text,
                                               {usual->text, usual->origin},
                                               std::move(with_tools),
                                               own_strings(TokenizerConfig(folder))});
}

ChatTemplate::ChatTemplate(std::string_view source, std::string origin)
    : parts_(std::make_shared<const Parts>(Parts{std::string(source), {source, std::move(origin)}})) {}

bool ChatTemplate::mentions(std::string_view text) const {
  return contains(parts_->source, text) || (parts_->with_tools && contains(parts_->with_tools->text, text));
}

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
