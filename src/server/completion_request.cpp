#include "server/completion_request.h"

#include <limits>
#include <random>

#include <fmt/core.h>

#include "base/json.h"
#include "base/strings.h"

namespace bitfold::server {
namespace {

constexpr int64_t kMaxChoices = 128;
constexpr int64_t kMaxLogprobs = 20;
constexpr size_t kMaxStops = 16;
constexpr size_t kMaxStopBytes = 256;
constexpr int64_t kMaxCount = std::numeric_limits<int32_t>::max();

constexpr NeutralValue kNeutralValues[] = {
    {"best_of", "1"},
    {"function_call", R"("none")"},
    {"function_call", R"("auto")"},
    {"functions", "[]"},
    {"modalities", R"(["text"])"},
    {"parallel_tool_calls", "false"},
    {"parallel_tool_calls", "true"},
    {"repetition_penalty", "1"},
    {"response_format", R"({"type":"text"})"},
    {"service_tier", R"("auto")"},
    {"service_tier", R"("default")"},
    {"store", "false"},
    {"suffix", R"("")"},
    {"tool_choice", R"("none")"},
    {"tool_choice", R"("auto")"},
    {"tools", "[]"},
    {"verbosity", R"("medium")"},
};

Sampling read_sampling(Parameters& parameters, Sampling sampling) {
  using Limits = std::numeric_limits<int64_t>;
  sampling.temperature = parameters.number("temperature", 0, 2).value_or(sampling.temperature);
  sampling.top_p = parameters.number("top_p", 0, 1).value_or(sampling.top_p);
  sampling.min_p = parameters.number("min_p", 0, 1).value_or(sampling.min_p);
  // Some clients spell "no limit" as -1.
  if (const auto top_k = parameters.integer("top_k", -1, kMaxCount))
    sampling.top_k = std::max<int64_t>(*top_k, 0);
  sampling.seed = parameters.integer("seed", Limits::min(), Limits::max()).value_or(std::random_device{}());
  return sampling;
}

std::vector<std::string> read_stops(Parameters& parameters) {
  const std::optional<JsonView> value = parameters.take("stop");
  if (!value) return {};
  std::vector<std::string> stops;
  for (const JsonView& stop : value->is_array() ? value->items() : std::vector{*value}) {
    const bool fits = stop.is_string() && !stop.string().empty() && stop.string().size() <= kMaxStopBytes;
    if (!fits || stops.size() == kMaxStops) {
      parameters.refuse("stop",
                        fmt::format("must be at most {} strings of 1 to {} bytes", kMaxStops, kMaxStopBytes));
    }
    stops.push_back(stop.string());
  }
  return stops;
}

std::vector<std::pair<Token, float>> read_biases(Parameters& parameters, size_t vocabulary_size) {
  constexpr double kMaxBias = 100;
  const std::optional<JsonView> value = parameters.take("logit_bias");
  if (!value) return {};
  const std::string complaint =
      fmt::format("must map token ids below {0} to numbers from -{1} to {1}", vocabulary_size, kMaxBias);
  if (!value->is_object()) parameters.refuse("logit_bias", complaint);
  std::vector<std::pair<Token, float>> biases;
  for (const auto& [key, bias] : value->members()) {
    const int64_t id = parse_integer(key).value_or(-1);
    const bool fits = id >= 0 && std::cmp_less(id, vocabulary_size) && bias.is_number() &&
                      std::abs(bias.number()) <= kMaxBias;
    if (!fits) parameters.refuse("logit_bias", complaint);
    biases.emplace_back(static_cast<Token>(id), static_cast<float>(bias.number()));
  }
  return biases;
}

/// What the two routes have in common.
CompletionRequest read_shared(Parameters& parameters, const ServedModel& model) {
  if (!model.decoder.has_head()) {
    parameters.refuse("model", "is a bare decoder, which gives no text; use /v1/embeddings",
                      "unsupported_model");
  }
  CompletionRequest request{
      .choices_per_prompt = static_cast<size_t>(parameters.integer("n", 1, kMaxChoices).value_or(1)),
      .stops = read_stops(parameters),
      .ignore_eos = parameters.boolean("ignore_eos"),
      .sampling = read_sampling(parameters, model.sampling),
      .presence_penalty = parameters.number("presence_penalty", -2, 2).value_or(0),
      .frequency_penalty = parameters.number("frequency_penalty", -2, 2).value_or(0),
      .biases = read_biases(parameters, model.vocabulary_size),
      .stream = parameters.boolean("stream")};
  if (std::optional<Parameters> options = parameters.object("stream_options")) {
    if (!request.stream) parameters.refuse("stream_options", "needs 'stream' to be true");
    request.include_usage = options->boolean("include_usage");
    options->refuse_the_rest({{{"include_obfuscation", "false"}}});
  }
  return request;
}

void require_text(const Json& content, const Parameters& parameters, const std::string& name) {
  if (content.is_string()) return;
  if (!content.is_array()) parameters.refuse(name, "must be a string, or a list of text parts");
  for (const Json& part : content) {
    if (!part.is_object() || part.value("type", Json()) != "text" ||
        !part.value("text", Json()).is_string()) {
      parameters.refuse(name, "may have only text parts", "unsupported_value");
    }
  }
}

JsonView read_messages(Parameters& parameters, const ServedModel& model) {
  const JsonView given = parameters.require("messages");
  if (!given.is_array() || given.value().empty())
    parameters.refuse("messages", "must be a list that is not empty");
  Json messages = Json::array();
  for (Json message : given.value()) {
    const std::string name = fmt::format("messages[{}]", messages.size());
    const Json role = message.is_object() ? message.value("role", Json()) : Json();
    if (role != "system" && role != "developer" && role != "user" && role != "assistant") {
      parameters.refuse(name + ".role", "must be system, developer, user or assistant");
    }
    if (role == "developer") message["role"] = "system";
    for (const char* key : {"tool_calls", "function_call", "audio"}) {
      if (!message.value(key, Json()).empty()) {
        parameters.refuse(fmt::format("{}.{}", name, key), "is not supported", "unsupported_parameter");
      }
      message.erase(key);  // some templates ask only whether the key is there
    }
    require_text(message.value("content", Json()), parameters, name + ".content");
    messages.push_back(std::move(message));
  }
  const std::string text = compact_json(messages);
  parameters.require_plausible_size("messages", text.size(), model);
  return JsonView::parse(text, "messages");
}

}  // namespace

CompletionRequest read_text_request(Parameters& parameters, const ServedModel& model) {
  constexpr int64_t kDefaultTokens = 16;
  CompletionRequest request = read_shared(parameters, model);
  request.max_tokens = parameters.integer("max_tokens", 0, kMaxCount).value_or(kDefaultTokens);
  request.logprobs = parameters.integer("logprobs", 0, kMaxLogprobs);
  request.echo = parameters.boolean("echo");
  request.prompts = parameters.prompts("prompt", model, kMaxChoices / request.choices_per_prompt);
  parameters.refuse_the_rest(kNeutralValues);
  for (const Prompt& prompt : request.prompts)
    parameters.require_room("prompt", prompt, *request.max_tokens, model);
  return request;
}

CompletionRequest read_chat_request(Parameters& parameters, const ServedModel& model) {
  CompletionRequest request = read_shared(parameters, model);
  if (!model.chat_template)
    parameters.refuse("model", "cannot chat: " + model.why_no_chat, "unsupported_model");
  request.is_chat = true;
  request.max_tokens = parameters.integer("max_tokens", 1, kMaxCount);
  if (const auto newer = parameters.integer("max_completion_tokens", 1, kMaxCount))
    request.max_tokens = *newer;
  const int64_t likeliest = parameters.integer("top_logprobs", 0, kMaxLogprobs).value_or(0);
  if (parameters.boolean("logprobs")) request.logprobs = likeliest;
  if (likeliest > 0 && !request.logprobs) parameters.refuse("top_logprobs", "needs 'logprobs' to be true");

  const JsonView messages = read_messages(parameters, model);
  const std::optional<JsonView> variables = parameters.take("chat_template_kwargs");
  if (variables && !variables->is_object()) parameters.refuse("chat_template_kwargs", "must be an object");
  parameters.refuse_the_rest(kNeutralValues);
  request.prompts.push_back({model.chat_template->encode(model.tokenizer, messages, variables)});
  parameters.require_room("messages", request.prompts.front(), request.max_tokens.value_or(1), model);
  return request;
}

}  // namespace bitfold::server
