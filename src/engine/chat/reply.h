#pragma once

#include <string>
#include <vector>

#include "engine/chat/dialect.h"

namespace bitfold {

/// What an assistant has said, or a piece of that.
struct Reply {
  void append(const Reply& more);
  bool is_empty() const { return reasoning.empty() && content.empty() && calls.empty(); }
  /// As an assistant's message in OpenAI's API.
  Json message() const;

  std::string reasoning{};
  std::string content{};
  std::vector<ToolCall> calls{};
};

/// Takes a reply apart as its tokens come. The result does not depend on how the text is cut into tokens.
///
/// White space next to thinking or a call is dropped. A call is given once it is whole; one that is malformed
/// or cut short stays in the content, as it was written.
class ReplyParser {
 public:
  struct Setup {
    /// Without one, all is content.
    const Dialect* dialect = nullptr;
    /// Those that may be called.
    std::optional<JsonView> tools{};
    bool allows_parallel_calls = true;
    /// The prompt has opened the thinking.
    bool starts_in_thinking = false;
    /// The prompt has begun the text.
    bool continues_text = false;
    /// A grammar holds, so markers count only before the content, and are otherwise a part of it.
    bool is_constrained = false;
  };

  /// `tokenizer` outlives the parser.
  ReplyParser(const Tokenizer& tokenizer, Setup setup);

  /// Each string in the result is valid UTF-8.
  Reply push(Token token);
  /// What was held back as the possible start of something else.
  Reply finish();

  bool is_constrained() const { return setup_.is_constrained; }
  bool is_thinking() const { return part_ == Part::Thinking; }
  /// It has made the one call that it may.
  bool is_over() const { return has_called_ && !setup_.allows_parallel_calls; }

 private:
  enum class Part { Undecided, Header, Thinking, Text, Calls };

  bool shows(std::string_view special_token) const;
  std::string_view end_of_text() const;
  Reply advance(bool is_last);
  /// Each of these returns whether it has come to another part.
  bool decide(bool is_last);
  bool read_header();
  bool read_until(std::string_view marker, bool is_last, std::string& text);
  bool read_calls(bool is_last, Reply& reply);
  void start_afresh();

  const Tokenizer& tokenizer_;
  Setup setup_;
  TextStream text_;
  Part part_ = Part::Text;
  std::string held_;
  /// So much of that has no marker that ends a call.
  size_t searched_ = 0;
  bool skips_space_ = false;
  bool may_think_ = true;
  bool has_called_ = false;
  bool has_text_ = false;
  /// It parts the text before a call from any after it.
  bool owes_line_feed_ = false;
};

}  // namespace bitfold
