#pragma once

#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/json/json_view.h"
#include "server/served_model.h"

namespace bitfold::server {

/// A request's failure, in the terms of OpenAI's error object.
struct ApiError : std::runtime_error {
  ApiError(int http_status, const std::string& message, std::string error_code = {},
           std::string parameter = {})
      : runtime_error(message),
        status(http_status),
        code(std::move(error_code)),
        param(std::move(parameter)) {}

  /// {"error": {"message", "type", "param", "code"}}.
  std::string json() const;

  int status;
  std::string code;
  std::string param;
};

/// A 500. It gives the cause only if that can be told without a path.
ApiError server_failure(const ServedModel& model, std::string_view message);

struct Prompt {
  std::vector<Token> tokens;
  std::optional<std::string> text{};  ///< unless it was given as ids
};

/// A parameter that bitfold does not implement, with a value of it (as compact JSON) that asks for nothing.
struct NeutralValue {
  std::string_view name;
  std::string_view json;
};

/// An object in a request. It notes what is read, so that the rest can be refused. Null counts as absent, and
/// whatever is wrong throws ApiError.
class Parameters {
 public:
  static Parameters parse(std::string_view body);

  std::optional<JsonView> take(std::string_view name);
  JsonView require(std::string_view name);

  bool boolean(std::string_view name);
  std::optional<int64_t> integer(std::string_view name, int64_t lowest, int64_t highest);
  std::optional<float> number(std::string_view name, double lowest, double highest);
  std::optional<std::string> text(std::string_view name);
  std::optional<Parameters> object(std::string_view name);
  /// A text, a list of ids, or a list of at most `most` of those. `encode` tokenizes a text.
  using Encode = FunctionRef<std::vector<Token>(const std::string&)>;
  std::vector<Prompt> prompts(std::string_view name, const ServedModel& model, size_t most, Encode encode);

  /// Refuses, without the cost of tokenizing it, a text that is far too long for the context.
  void require_plausible_size(std::string_view name, size_t bytes, const ServedModel& model) const;
  /// Refuses a prompt that is empty, or that the context cannot hold along with `new_tokens` more.
  void require_room(std::string_view name, const Prompt& prompt, size_t new_tokens,
                    const ServedModel& model) const;
  /// Refuses an answer that the server would have to hold about `bytes` of, if that is too much.
  void require_small_answer(std::string_view name, size_t bytes, std::string_view fix,
                            const ServedModel& model) const;
  /// Refuses every parameter that was not read, unless its value is among the neutral ones.
  void refuse_the_rest(std::span<const NeutralValue> neutral = {}) const;

  /// The message is "'<name>' <complaint>".
  [[noreturn]] void refuse(std::string_view name, std::string_view complaint,
                           std::string code = "invalid_value") const;

 private:
  Parameters(JsonView object, std::string prefix) : object_(std::move(object)), prefix_(std::move(prefix)) {}

  Prompt prompt(std::string_view name, const JsonView& value, const ServedModel& model, Encode encode) const;
  [[noreturn]] void refuse_as_too_long(std::string_view name, std::string_view excess,
                                       const ServedModel& model) const;

  JsonView object_;
  std::string prefix_;  ///< "stream_options."
  std::set<std::string, std::less<>> taken_;
};

/// On one line. Unlike `dump_json`, it writes only standard JSON.
std::string compact_json(const Json& value);
std::string json_string(std::string_view text);

/// The prefix, and then random digits.
std::string new_id(std::string_view prefix);

/// Whether `value` is a whole number in this range.
bool is_integer_in(const JsonView& value, int64_t lowest, int64_t highest);

}  // namespace bitfold::server
