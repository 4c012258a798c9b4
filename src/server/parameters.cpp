#include "server/parameters.h"

#include <algorithm>
#include <random>

#include <fmt/core.h>

#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold::server {

std::string compact_json(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string json_string(std::string_view text) { return compact_json(text); }

std::string new_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

bool is_integer_in(const JsonView& value, int64_t lowest, int64_t highest) {
  try {
    return value.is_number() && value.integer() >= lowest && value.integer() <= highest;
  } catch (const Error&) {
    return false;
  }
}

std::string ApiError::json() const {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const char* type = status >= 500   ? "server_error"
                     : status == 429 ? "rate_limit_error"
                                     : "invalid_request_error";
  return compact_json(
      {{"error", {{"message", what()}, {"type", type}, {"param", or_null(param)}, {"code", or_null(code)}}}});
}

ApiError server_failure(const ServedModel& model, std::string_view message) {
  const std::string cause = model.without_path(message);
  return {500, contains(cause, "/") ? "the request failed; see the server's log" : cause};
}

Parameters Parameters::parse(std::string_view body) {
  try {
    JsonView object = JsonView::parse(body, "the body");
    if (object.is_object()) return {std::move(object), ""};
  } catch (const Error& error) {
    const std::string message = error.what();
    throw ApiError(400, message.substr(0, message.rfind("; ")), "invalid_json");  // its fix is for files
  }
  throw ApiError(400, "the body must be a JSON object", "invalid_json");
}

std::optional<JsonView> Parameters::take(std::string_view name) {
  taken_.emplace(name);
  return object_.find(name);
}

JsonView Parameters::require(std::string_view name) {
  std::optional<JsonView> value = take(name);
  if (!value) refuse(name, "is required", "missing_required_parameter");
  return std::move(*value);
}

bool Parameters::boolean(std::string_view name) {
  const std::optional<JsonView> value = take(name);
  if (value && !value->is_boolean()) refuse(name, "must be true or false");
  return value && value->boolean();
}

std::optional<int64_t> Parameters::integer(std::string_view name, int64_t lowest, int64_t highest) {
  const std::optional<JsonView> value = take(name);
  if (!value) return std::nullopt;
  if (is_integer_in(*value, lowest, highest)) return value->integer();
  refuse(name, fmt::format("must be a whole number from {} to {}", lowest, highest));
}

std::optional<float> Parameters::number(std::string_view name, double lowest, double highest) {
  const std::optional<JsonView> value = take(name);
  if (!value) return std::nullopt;
  if (value->is_number() && value->number() >= lowest && value->number() <= highest) {
    return static_cast<float>(value->number());
  }
  refuse(name, fmt::format("must be a number from {} to {}", lowest, highest));
}

std::optional<std::string> Parameters::text(std::string_view name) {
  const std::optional<JsonView> value = take(name);
  if (!value) return std::nullopt;
  if (!value->is_string()) refuse(name, "must be a string");
  return value->string();
}

std::optional<Parameters> Parameters::object(std::string_view name) {
  const std::optional<JsonView> value = take(name);
  if (!value) return std::nullopt;
  if (!value->is_object()) refuse(name, "must be an object");
  return Parameters(*value, fmt::format("{}{}.", prefix_, name));
}

std::vector<Prompt> Parameters::prompts(std::string_view name, const ServedModel& model, size_t most,
                                        Encode encode) {
  const JsonView value = require(name);
  const bool is_list = value.is_array() && !value.value().empty() && !value.value().front().is_number();
  if (!is_list) return {prompt(name, value, model, encode)};
  if (value.value().size() > most) refuse(name, fmt::format("may have at most {} items", most));
  std::vector<Prompt> prompts;
  prompts.reserve(value.value().size());
  for (const JsonView& item : value.items()) prompts.push_back(prompt(name, item, model, encode));
  return prompts;
}

Prompt Parameters::prompt(std::string_view name, const JsonView& value, const ServedModel& model,
                          Encode encode) const {
  if (value.is_string()) return {encode(value.string()), value.string()};
  if (!value.is_array()) refuse(name, "must be a string, a list of token ids, or a list of those");
  const auto last = static_cast<int64_t>(model.decoder.vocabulary_size()) - 1;
  Prompt prompt;
  prompt.tokens.reserve(value.value().size());
  for (const JsonView& id : value.items()) {
    if (!is_integer_in(id, 0, last)) refuse(name, fmt::format("may hold only token ids from 0 to {}", last));
    prompt.tokens.push_back(static_cast<Token>(id.integer()));
  }
  return prompt;
}

void Parameters::require_plausible_size(std::string_view name, size_t bytes, const ServedModel& model) const {
  constexpr size_t kBytesPerToken = 64;  // prose has about four
  if (bytes / kBytesPerToken <= model.context) return;
  refuse_as_too_long(name, fmt::format("your {} resulted in {} bytes", name, bytes), model);
}

void Parameters::require_room(std::string_view name, const Prompt& prompt, size_t new_tokens,
                              const ServedModel& model) const {
  if (prompt.tokens.empty()) refuse(name, "has no tokens");
  model.decoder.embedding().require_known(prompt.tokens);
  if (prompt.tokens.size() + new_tokens <= model.context) return;
  const size_t length = prompt.tokens.size();
  refuse_as_too_long(name,
                     length > model.context
                         ? fmt::format("your {} resulted in {} tokens", name, length)
                         : fmt::format("you requested {} tokens ({} in the {}, {} in the completion)",
                                       length + new_tokens, length, name, new_tokens),
                     model);
}

// In OpenAI's words, which clients match on.
void Parameters::refuse_as_too_long(std::string_view name, std::string_view excess,
                                    const ServedModel& model) const {
  const char* other_fix = model.context < model.decoder.context() ? " Or serve with a larger --context." : "";
  throw ApiError(400,
                 fmt::format("This model's maximum context length is {} tokens. However, {}. "
                             "Please reduce the length of the {}.{}",
                             model.context, excess, name, other_fix),
                 "context_length_exceeded", std::string(name));
}

void Parameters::require_small_answer(std::string_view name, size_t bytes, std::string_view fix,
                                      const ServedModel& model) const {
  if (bytes <= model.answer_bytes) return;
  refuse(name,
         fmt::format(
             "allows an answer of about {}, and the limit is {}; {}, or serve with a larger --max-answer",
             format_bytes(bytes), format_bytes(model.answer_bytes), fix),
         "answer_too_large");
}

void Parameters::refuse_the_rest(std::span<const NeutralValue> neutral) const {
  for (const auto& [name, value] : object_.members()) {
    if (value.is_null() || taken_.contains(name)) continue;
    std::vector<std::string> allowed;
    for (const NeutralValue& entry : neutral) {
      if (entry.name == name) allowed.emplace_back(entry.json);
    }
    if (allowed.empty()) refuse(name, "is not supported; leave it out", "unsupported_parameter");
    // Compared as values, so that 1.0 is 1.
    const Json& given = value.value();
    if (std::ranges::any_of(allowed,
                            [&](const std::string& json) { return parse_json(json, "") == given; })) {
      continue;
    }
    refuse(name, fmt::format("is supported only as {}", join(allowed, " or ")), "unsupported_value");
  }
}

void Parameters::refuse(std::string_view name, std::string_view complaint, std::string code) const {
  constexpr size_t kShownCharacters = 100;
  const std::string param = prefix_ + std::string(name.substr(0, kShownCharacters));
  throw ApiError(400, fmt::format("'{}' {}", param, complaint), std::move(code), param);
}

}  // namespace bitfold::server
