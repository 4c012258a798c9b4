// Tools and their calls, from the form of OpenAI's API to the one that a model's template can show.
#pragma once

#include "engine/chat/dialect.h"

namespace bitfold {

/// What a template writes of its own accord.
struct ToolSupport {
  /// Finds out, by rendering a conversation.
  static ToolSupport of(const ChatTemplate& chat_template, const Dialect& dialect);

  bool shows_system = false;
  bool shows_tools = false;
  bool shows_calls = false;
  bool shows_results = false;
};

/// OpenAI's list, with the members that templates count on. Throws if it is malformed.
JsonView checked_tools(const JsonView& tools);

bool has_tool_use(const JsonView& messages);

/// With arguments as objects, each result named for its tool, and the names for thinking that templates use.
Json template_messages(const JsonView& messages, const Dialect& dialect);

/// Writes into the text of those messages whatever the template would leave out. `tools` may be null.
Json with_tools_in_text(const Json& messages, const Json* tools, const Dialect& dialect, ToolSupport support);

/// Nine letters and digits, which every template takes as the id of a call.
std::string short_id(uint64_t bits);

}  // namespace bitfold
