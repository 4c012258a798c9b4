#include "engine/chat/reply.h"

#include <algorithm>
#include <random>

#include "base/json/json.h"
#include "base/strings.h"
#include "engine/chat/call_readers.h"
#include "engine/chat/tool_history.h"

namespace bitfold {
namespace {

constexpr std::string_view kSpace = " \t\r\n";

size_t leading_space(std::string_view text) { return std::min(text.find_first_not_of(kSpace), text.size()); }

/// Where `text` ends in what may be the start of `marker`, or else its size.
size_t start_of_partial(std::string_view text, std::string_view marker) {
  size_t start = text.size() - std::min(text.size(), marker.size());
  while (!marker.starts_with(text.substr(start))) ++start;
  return start;
}

}  // namespace

void Reply::append(const Reply& more) {
  reasoning += more.reasoning;
  content += more.content;
  calls.insert(calls.end(), more.calls.begin(), more.calls.end());
}

Json Reply::message() const {
  Json json = {{"role", "assistant"},
               {"content", content.empty() && !calls.empty() ? Json() : Json(content)}};
  if (!reasoning.empty()) json["reasoning_content"] = reasoning;
  for (const auto& [name, arguments, id] : calls)
    json["tool_calls"].push_back(
        {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}});
  return json;
}

ReplyParser::ReplyParser(const Tokenizer& tokenizer, Setup setup)
    : tokenizer_(tokenizer), setup_(std::move(setup)), text_(tokenizer, setup_.continues_text) {
  if (setup_.dialect == nullptr) return;
  skips_space_ = setup_.starts_in_thinking;
  may_think_ = !setup_.starts_in_thinking;
  part_ = setup_.starts_in_thinking     ? Part::Thinking
          : setup_.continues_text       ? Part::Text
          : setup_.dialect->has_headers ? Part::Header
                                        : Part::Undecided;
}

Reply ReplyParser::push(Token token) {
  held_ += text_.push(token);
  if (tokenizer_.is_special(token) && shows(tokenizer_.bytes_of(token)))
    held_ += text_.finish() + tokenizer_.bytes_of(token);
  return advance(/*is_last=*/false);
}

Reply ReplyParser::finish() {
  held_ += text_.finish();
  return advance(/*is_last=*/true);
}

bool ReplyParser::shows(std::string_view special_token) const {
  if (setup_.is_constrained || part_ == Part::Header || part_ == Part::Calls) return true;
  if (part_ == Part::Thinking) return setup_.dialect->thinking.close.starts_with(special_token);
  const bool opens_thinking =
      part_ == Part::Undecided && may_think_ && setup_.dialect->thinking.open.starts_with(special_token);
  return opens_thinking || end_of_text().starts_with(special_token);
}

std::string_view ReplyParser::end_of_text() const {
  if (setup_.dialect == nullptr || setup_.is_constrained) return {};
  return setup_.dialect->has_headers ? setup_.dialect->thinking.close
         : setup_.tools              ? setup_.dialect->calls.open
                                     : "";
}

Reply ReplyParser::advance(bool is_last) {
  Reply reply;
  for (bool goes_on = true; goes_on && !is_over();) {
    if (skips_space_ && part_ == Part::Thinking) held_.erase(0, leading_space(held_));
    switch (part_) {
      case Part::Undecided:
        goes_on = decide(is_last);
        break;
      case Part::Header:
        goes_on = read_header();
        // A model that wrote no header has still said something.
        if (!goes_on && is_last && !contains(held_, "<|")) reply.content += held_;
        break;
      case Part::Thinking:
        goes_on = read_until(setup_.dialect->thinking.close, is_last, reply.reasoning);
        break;
      case Part::Text:
        goes_on = read_until(end_of_text(), is_last, reply.content);
        break;
      case Part::Calls:
        goes_on = read_calls(is_last, reply);
        break;
    }
  }
  return reply;
}

void ReplyParser::start_afresh() {
  part_ = setup_.dialect->has_headers ? Part::Header : Part::Undecided;
  skips_space_ = true;
  may_think_ = false;
  owes_line_feed_ = has_text_;
  searched_ = 0;
}

bool ReplyParser::decide(bool is_last) {
  const Dialect& dialect = *setup_.dialect;
  const std::string_view start = std::string_view(held_).substr(leading_space(held_));
  bool is_unsure = start.empty();
  const auto opens = [&](std::string_view marker) {
    is_unsure |= marker.starts_with(start);
    return start.starts_with(marker);
  };
  if (may_think_ && opens(dialect.thinking.open)) {
    held_ = std::string(start.substr(dialect.thinking.open.size()));
    skips_space_ = true;
    part_ = Part::Thinking;
  } else if (setup_.tools && (opens(dialect.calls.open) || (dialect.has_bare_calls && opens("{")))) {
    part_ = Part::Calls;
  } else if (!is_unsure || is_last) {
    // The first line keeps its indentation.
    const size_t space = leading_space(held_);
    const size_t line_feed = std::string_view(held_).substr(0, space).rfind('\n');
    if (skips_space_) held_.erase(0, line_feed == held_.npos || start.empty() ? space : line_feed + 1);
    part_ = Part::Text;
  }
  return part_ != Part::Undecided;
}

bool ReplyParser::read_header() {
  const size_t end = held_.find(harmony::kHeaderEnd);
  if (end == held_.npos) return false;
  const std::string_view header = std::string_view(held_).substr(0, end);
  part_ = setup_.tools && contains(header, harmony::kRecipient) ? Part::Calls
          : contains(header, "analysis")                        ? Part::Thinking
                                                                : Part::Text;
  if (part_ != Part::Calls) held_.erase(0, end + harmony::kHeaderEnd.size());
  return true;
}

bool ReplyParser::read_until(std::string_view marker, bool is_last, std::string& text) {
  const size_t found = marker.empty() ? held_.npos : held_.find(marker);
  size_t length = held_.size();
  if (found != held_.npos || (!is_last && !marker.empty())) {
    length = found != held_.npos ? found : start_of_partial(held_, marker);
    length = std::string_view(held_).substr(0, length).find_last_not_of(kSpace) + 1;
  }
  if (part_ == Part::Text && length > 0) {
    if (std::exchange(owes_line_feed_, false)) text += '\n';
    has_text_ = true;
  }
  text.append(held_, 0, length);
  held_.erase(0, length);
  skips_space_ &= length == 0;
  if (found == held_.npos) return false;
  if (part_ == Part::Text && !setup_.dialect->has_headers) {
    part_ = Part::Calls;
  } else {
    held_.erase(0, found - length + marker.size());
    start_afresh();
  }
  return true;
}

// A closing marker may be within a string, so one that leaves the call malformed is passed over.
bool ReplyParser::read_calls(bool is_last, Reply& reply) {
  const auto& [open, close] = setup_.dialect->calls;
  const Json& tools = setup_.tools.value().value();
  const bool is_marked = held_.compare(leading_space(held_), open.size(), open) == 0;
  const size_t first = is_marked ? leading_space(held_) + open.size() : 0;
  const auto take_up_to = [&](size_t end) {
    std::optional<std::vector<ToolCall>> calls =
        setup_.dialect->read(std::string_view(held_).substr(first, end - first), tools);
    // With no marker, only its name tells a call from an answer in JSON.
    if (!calls || (!is_marked && find_function(tools, calls->front().name) == nullptr)) return false;
    if (!setup_.allows_parallel_calls) calls->resize(1);
    for (ToolCall& call : *calls) {
      std::random_device random;
      call.id = short_id(uint64_t{random()} << 32 | random());
      reply.calls.push_back(std::move(call));
    }
    has_called_ = true;
    held_.erase(0, end + close.size());
    start_afresh();
    return true;
  };
  for (size_t end = 0;
       !close.empty() && (end = held_.find(close, std::max(searched_, first))) != held_.npos;) {
    searched_ = end + 1;
    if (take_up_to(end)) return true;
  }
  if (is_last && !take_up_to(held_.size())) reply.content += std::exchange(held_, {});
  return false;
}

}  // namespace bitfold
