#include "engine/conversation.h"

#include <algorithm>
#include <numeric>

#include <fmt/core.h>

#include "base/json/json.h"
#include "bitfold/error.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

void require_utf8(std::string_view text, std::string_view what) {
  if (const auto offset = find_invalid_utf8(text)) {
    throw Error(what, fmt::format("it is not valid UTF-8 at byte {}", *offset),
                "convert it, or set the terminal to UTF-8");
  }
}

}  // namespace

Conversation::Conversation(Decoder& decoder, const Tokenizer& tokenizer, ChatTemplate chat_template,
                           Setup setup)
    : slot_(decoder, Slot::Use::Again),
      tokenizer_(tokenizer),
      template_(std::move(chat_template)),
      setup_(std::move(setup)) {
  // What would fail at every turn should fail before the first is typed.
  decoder.head();
  require_utf8(setup_.system.value_or(""), "the system message");
  decoder.require_context(prompt_for("?", 0).size(), "the shortest prompt");
}

Conversation::Answer Conversation::reply(std::string_view message, FunctionRef<void(std::string_view)> show,
                                         FunctionRef<bool()> should_stop) {
  require_utf8(message, "the message");
  Answer answer;
  std::vector<Token> prompt = prompt_for(message, 0);
  if (!leaves_room(prompt.size())) {
    answer.forgotten_exchanges = exchanges_to_forget(message);
    prompt = prompt_for(message, answer.forgotten_exchanges);
  }
  answer.prompt_tokens = prompt.size();
  answer.cached_tokens = slot_.reusable(prompt);

  TextStream stream(tokenizer_, /*continues_text=*/false);
  const auto add_text = [&](const std::string& piece) {
    answer.text += piece;
    show(piece);
  };
  const auto add_token = [&](Token token) {
    answer.ids.push_back(token);
    add_text(stream.push(token));
  };
  answer.finish = generate(slot_, prompt, setup_.generation, add_token, should_stop);
  add_text(stream.finish());
  ++setup_.generation.sampling.seed;  // or every answer would draw the same numbers

  if (answer.finish == Finish::Stopped && answer.ids.empty()) {
    answer.forgotten_exchanges = 0;
    return answer;
  }
  history_.erase(history_.begin(), history_.begin() + static_cast<ptrdiff_t>(answer.forgotten_exchanges));
  history_.push_back({std::string(message), answer.text});
  return answer;
}

std::vector<Token> Conversation::prompt_for(std::string_view message, size_t skipped) const {
  Json messages = Json::array();
  const auto add = [&](std::string_view role, std::string_view content) {
    messages.push_back({{"role", role}, {"content", content}});
  };
  if (setup_.system) add("system", *setup_.system);
  for (const Exchange& exchange : std::span(history_).subspan(skipped)) {
    add("user", exchange.message);
    add("assistant", exchange.answer);
  }
  add("user", message);
  return template_.encode(tokenizer_, JsonView::parse(messages.dump(), "the conversation"), setup_.variables,
                          setup_.special_tokens);
}

bool Conversation::leaves_room(size_t prompt_tokens) const {
  const size_t context = slot_.decoder().context();
  return prompt_tokens + std::min(setup_.generation.max_tokens, context / 4) <= context;
}

// Forgetting anything costs the whole cache, so it frees half the context at once. The last exchange is worth
// more than that, and stays if it can.
size_t Conversation::exchanges_to_forget(std::string_view message) const {
  std::vector<size_t> counts(history_.size());
  std::iota(counts.begin(), counts.end(), 0);
  const auto is_too_few = [&](size_t count) {
    const size_t tokens = prompt_for(message, count).size();
    return count + 1 == history_.size() ? !leaves_room(tokens) : tokens > slot_.decoder().context() / 2;
  };
  return std::ranges::partition_point(counts, is_too_few) - counts.begin();
}

}  // namespace bitfold
