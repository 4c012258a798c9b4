// How each family of models marks its thinking and writes its calls of tools.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat_template.h"

namespace bitfold {

struct ToolCall {
  std::string name;
  /// A JSON object.
  std::string arguments;
  std::string id{};
};

/// Nothing, unless the whole of `text` is well-formed calls. `tools` is OpenAI's list.
using CallReader = std::optional<std::vector<ToolCall>> (*)(std::string_view text, const Json& tools);

struct Dialect {
  struct Markers {
    std::string_view open;
    /// Empty if it runs to the end of the reply.
    std::string_view close;
  };

  /// How calls are written when they are forced, or shown to a model whose template leaves them out.
  struct Form {
    /// With NAME, and then ARGUMENTS.
    std::string_view call;
    /// Unset if a reply has only one.
    std::optional<std::string_view> separator{};
    std::string_view before{};
    std::string_view after{};
    /// XGrammar's name for the syntax of the arguments.
    std::string_view style = "json";
  };

  /// Whether a special token of this spelling is a part of it.
  bool uses(std::string_view spelling) const;

  /// What only its templates contain.
  std::string_view sign;
  Markers calls;
  CallReader read;
  Form form;
  Markers thinking = {"<think>", "</think>"};
  /// A reply that starts with a brace may be a call, with no marker.
  bool has_bare_calls = false;
  /// Each part of a reply starts with a header, which says what it is.
  bool has_headers = false;
  /// Its templates refuse the id of a call, unless that is nine letters and digits.
  bool has_short_ids = false;
};

namespace harmony {
constexpr std::string_view kHeaderEnd = "<|message|>";
constexpr std::string_view kRecipient = "to=functions.";
constexpr std::string_view kNextHeader = "<|start|>assistant";
constexpr std::string_view kFinalHeader = "<|channel|>final<|message|>";
}  // namespace harmony

/// Hermes', for a template that has the sign of none.
const Dialect& dialect_of(const ChatTemplate& chat_template);

}  // namespace bitfold
