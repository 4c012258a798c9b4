#include "jobs/corpus/records.h"

#include <fmt/core.h>

#include "base/json/json.h"
#include "base/json/json_records.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "text/chat_template.h"

namespace bitfold {
namespace {

constexpr std::pair<std::string_view, std::string_view> kShareGptRoles[] = {
    {"system", "system"},           {"human", "user"},        {"user", "user"},        {"gpt", "assistant"},
    {"assistant", "assistant"},     {"chatgpt", "assistant"}, {"bard", "assistant"},   {"bing", "assistant"},
    {"function_call", "assistant"}, {"tool", "tool"},         {"observation", "tool"},
};

std::string_view role_of(const JsonView& speaker) {
  for (const auto& [name, role] : kShareGptRoles) {
    if (ascii_lower(speaker.string()) == name) return role;
  }
  speaker.fail(fmt::format("is \"{}\", which is no known speaker", speaker.string()),
               "use system, human, gpt or tool");
}

/// Either key is met with either kind of turn.
std::optional<JsonView> find_turns(const JsonView& record) {
  for (const char* key : {"messages", "conversations"}) {
    if (auto turns = record.is_object() ? record.find(key) : std::nullopt;
        turns && turns->is_array() && !(turns->items().empty() && record.has("text")))
      return turns;
  }
  return std::nullopt;
}

JsonView as_messages(const JsonView& turns) {
  Json messages = Json::array();
  for (const JsonView& turn : turns.items()) {
    if (turn.has("role")) {
      messages.push_back(turn.value());
      // A table fills in null for each field that only other rows have.
      for (const auto& [key, value] : turn.members()) {
        if (value.is_null() && key != "content") messages.back().erase(key);
      }
    } else if (turn.has("from")) {
      messages.push_back({{"role", role_of(turn.at("from"))}, {"content", turn.at("value").string()}});
    } else {
      turn.fail("is not a message", R"(give it "role" and "content", or "from" and "value")");
    }
  }
  return JsonView::parse(dump_json(messages, -1), "its messages");
}

void refuse_nul(const JsonView& value) {
  if (value.is_string() && value.string().find('\0') != std::string::npos) {
    value.fail("holds NUL, so it is not text", "remove that character, or the record");
  }
  if (value.is_array()) {
    for (const JsonView& item : value.items()) refuse_nul(item);
  } else if (value.is_object()) {
    for (const char* key : {"content", "value", "text"}) {
      if (const auto member = value.find(key)) refuse_nul(*member);
    }
  }
}

class RecordTokenizer {
 public:
  explicit RecordTokenizer(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  void add(const JsonView& record) {
    if (const auto turns = find_turns(record)) return add_chat(*turns);
    const std::optional<JsonView> text = record.is_object() ? record.find("text") : record;
    if (!text || !text->is_string()) {
      throw Error(record.origin(), "the record is of no known kind",
                  R"(give each record a string "text", or a list of "messages" or "conversations")");
    }
    refuse_nul(*text);
    texts_.push_back(text->string());
  }

  std::vector<Token> finish() {
    encode_texts();
    return std::move(tokens_);
  }

 private:
  void add_chat(const JsonView& turns) {
    if (turns.value().empty()) return;
    refuse_nul(turns);
    if (!template_ && !ChatTemplate::is_in(tokenizer_.folder())) {
      throw Error(turns.origin(), "the record is a conversation, but the model has no chat template",
                  R"(use records with a "text", or put a template in the model's chat_template.jinja)");
    }
    if (!template_) template_.emplace(tokenizer_.folder());
    encode_texts();
    const JsonView messages = as_messages(turns);
    try {
      append(template_->encode(tokenizer_, messages, finished_chat_));
    } catch (const Error& error) {
      throw Error(turns.origin(),
                  fmt::format("the record does not go through the chat template ({})", error.what()),
                  "correct or remove the record");
    }
  }

  void encode_texts() {
    append(tokenizer_.encode(join(std::exchange(texts_, {}), "\n\n"), Tokenizer::Specials::Omit));
  }
  void append(const std::vector<Token>& more) { tokens_.insert(tokens_.end(), more.begin(), more.end()); }

  const Tokenizer& tokenizer_;
  const JsonView finished_chat_ = JsonView::parse(R"({"add_generation_prompt": false})", "");
  std::optional<ChatTemplate> template_;
  std::vector<std::string> texts_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize_records(std::string_view data_set, const std::string& origin,
                                    const Tokenizer& tokenizer) {
  RecordTokenizer records(tokenizer);
  for_each_json_record(data_set, origin, [&](const JsonView& record) { records.add(record); });
  return records.finish();
}

}  // namespace bitfold
