#include "engine/chat/conversation.h"

#include <algorithm>
#include <numeric>

#include <fmt/core.h>

#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

Json message_of(std::string_view role, std::string_view text) {
  if (const auto offset = find_invalid_utf8(text)) {
    throw Error(role == "system" ? "the system message" : "the message",
                fmt::format("it is not valid UTF-8 at byte {}", *offset),
                "convert it, or set the terminal to UTF-8");
  }
  return {{"role", role}, {"content", text}};
}

}  // namespace

Conversation::Conversation(Engine& engine, const Assistant& assistant, Setup setup)
    : engine_(engine), assistant_(assistant), setup_(std::move(setup)) {
  // What would fail at every turn should fail before the first is typed.
  engine.decoder().head();
  engine.require_context(prompt_for(latest_exchange({"?"}), 0).tokens.size(), "the shortest prompt");
}

Conversation::Answer Conversation::reply(const std::vector<std::string>& texts,
                                         FunctionRef<void(const Reply&)> show,
                                         FunctionRef<bool()> should_stop) {
  Exchange latest = latest_exchange(texts);
  Answer answer;
  ChatPrompt prompt = prompt_for(latest, 0);
  if (!leaves_room(prompt.tokens.size())) {
    answer.forgotten_exchanges = exchanges_to_forget(latest);
    prompt = prompt_for(latest, answer.forgotten_exchanges);
  }
  answer.prompt_tokens = prompt.tokens.size();

  setup_.generation.grammar = prompt.grammar;
  Generator generator(engine_, prompt.tokens, setup_.generation);
  ReplyParser parser(assistant_.tokenizer(), prompt.parsing);
  const auto add = [&](const Reply& piece) {
    answer.reply.append(piece);
    show(piece);
  };
  while (const std::optional<Token> token =
             generator.next([&] { return parser.is_over() || should_stop(); })) {
    answer.ids.push_back(*token);
    add(parser.push(*token));
  }
  answer.finish = parser.is_over() ? Finish::EndToken : generator.finish().value();
  add(parser.finish());
  answer.cached_tokens = generator.cached_tokens();
  ++setup_.generation.sampling.seed;  // or every answer would draw the same numbers

  if (answer.finish == Finish::Stopped && answer.ids.empty()) {
    answer.forgotten_exchanges = 0;
    return answer;
  }
  history_.erase(history_.begin(), history_.begin() + static_cast<ptrdiff_t>(answer.forgotten_exchanges));
  latest.push_back(answer.reply.message().dump());
  open_calls_ = answer.reply.calls;
  unfinished_.clear();
  (open_calls_.empty() ? history_.emplace_back() : unfinished_) = std::move(latest);
  return answer;
}

void Conversation::clear() {
  history_.clear();
  unfinished_.clear();
  open_calls_.clear();
}

Conversation::Exchange Conversation::latest_exchange(const std::vector<std::string>& texts) const {
  if (open_calls_.empty()) return {message_of("user", texts.at(0)).dump()};
  Exchange exchange = unfinished_;
  for (size_t i = 0; i < open_calls_.size(); ++i) {
    Json result = message_of("tool", texts.at(i));
    result["tool_call_id"] = open_calls_[i].id;
    exchange.push_back(result.dump());
  }
  return exchange;
}

ChatPrompt Conversation::prompt_for(const Exchange& latest, size_t skipped) const {
  std::vector<std::string> messages;
  if (setup_.system) messages.push_back(message_of("system", *setup_.system).dump());
  for (const Exchange& exchange : std::span(history_).subspan(skipped)) messages.push_back(join(exchange));
  messages.push_back(join(latest));
  ReplyRules rules = setup_.rules;
  if (!open_calls_.empty()) {
    rules.requires_call = false;
    rules.required_tool.reset();
  }
  return assistant_.prompt(JsonView::parse("[" + join(messages) + "]", "the conversation"), rules);
}

bool Conversation::leaves_room(size_t prompt_tokens) const {
  const size_t context = engine_.context();
  return prompt_tokens + std::min(setup_.generation.max_tokens, context / 4) <= context;
}

// Forgetting anything costs the whole cache, so it frees half the context at once. The last exchange is worth
// more than that, and stays if it can.
size_t Conversation::exchanges_to_forget(const Exchange& latest) const {
  std::vector<size_t> counts(history_.size());
  std::iota(counts.begin(), counts.end(), 0);
  const auto is_too_few = [&](size_t count) {
    const size_t tokens = prompt_for(latest, count).tokens.size();
    return count + 1 == history_.size() ? !leaves_room(tokens) : tokens > engine_.context() / 2;
  };
  return std::ranges::partition_point(counts, is_too_few) - counts.begin();
}

}  // namespace bitfold
