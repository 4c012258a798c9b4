#include "server/completion_request.h"

#include <limits>
#include <random>

#include <fmt/core.h>

#include "base/json/json.h"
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
    {"response_format", R"({"type":"text"})"},
    {"service_tier", R"("auto")"},
    {"service_tier", R"("default")"},
    {"suffix", R"("")"},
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

void add_biases(Parameters& parameters, size_t vocabulary_size, std::vector<SequenceBias>& biases) {
  constexpr double kMaxBias = 100;
  const std::optional<JsonView> value = parameters.take("logit_bias");
  if (!value) return;
  const std::string complaint =
      fmt::format("must map token ids below {0} to numbers from -{1} to {1}", vocabulary_size, kMaxBias);
  if (!value->is_object()) parameters.refuse("logit_bias", complaint);
  for (const auto& [key, bias] : value->members()) {
    const int64_t id = parse_integer(key).value_or(-1);
    const bool fits = id >= 0 && std::cmp_less(id, vocabulary_size) && bias.is_number() &&
                      std::abs(bias.number()) <= kMaxBias;
    if (!fits) parameters.refuse("logit_bias", complaint);
    biases.push_back({{static_cast<Token>(id)}, static_cast<float>(bias.number())});
  }
}

GenerationSettings read_generation(Parameters& parameters, const ServedModel& model) {
  if (!model.generation)
    parameters.refuse("model", "gives no text: " + model.why_no_text, "unsupported_model");
  GenerationSettings settings = *model.generation;
  settings.sampling = read_sampling(parameters, settings.sampling);
  if (parameters.boolean("ignore_eos")) {
    settings.end_tokens.clear();
    settings.stop_strings.clear();
  }
  LogitRules& rules = settings.rules;
  rules.repetition_penalty =
      parameters
          .number("repetition_penalty", LogitRules::kMinRepetitionPenalty, LogitRules::kMaxRepetitionPenalty)
          .value_or(rules.repetition_penalty);
  rules.presence_penalty = parameters.number("presence_penalty", -2, 2).value_or(0);
  rules.frequency_penalty = parameters.number("frequency_penalty", -2, 2).value_or(0);
  add_biases(parameters, model.vocabulary_size, rules.biases);
  return settings;
}

/// A tool that may not be called asks for nothing, and the model is not told of it.
void pass_over_idle_tools(Parameters& parameters) {
  const std::optional<JsonView> choice = parameters.take("tool_choice");
  if (!choice || choice->value() == "auto") return;
  if (choice->value() != "none")
    parameters.refuse("tool_choice", R"(is supported only as "none" or "auto")", "unsupported_value");
  parameters.take("tools");
}

/// What the two routes have in common.
CompletionRequest read_shared(Parameters& parameters, const ServedModel& model) {
  CompletionRequest request{
      .choices_per_prompt = static_cast<size_t>(parameters.integer("n", 1, kMaxChoices).value_or(1)),
      .generation = read_generation(parameters, model),
      .stops = read_stops(parameters),
      .stream = parameters.boolean("stream")};
  pass_over_idle_tools(parameters);
  parameters.boolean("store");  // it changes nothing in the answer, and there is no route to fetch one from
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

JsonView read_variables(Parameters& parameters) {
  const std::optional<JsonView> given = parameters.take("chat_template_kwargs");
  if (given && !given->is_object()) parameters.refuse("chat_template_kwargs", "must be an object");
  Json variables = given ? given->value() : Json::object();
  if (const auto effort = parameters.text("reasoning_effort")) variables.emplace("reasoning_effort", *effort);
  return JsonView::parse(dump_json(variables, -1), "chat_template_kwargs");
}

/// About what one token adds to an answer's JSON.
size_t bytes_per_token(const CompletionRequest& request) {
  constexpr size_t kTextBytes = 8;
  constexpr size_t kLogprobBytes = 80;
  return kTextBytes + (request.logprobs ? (1 + *request.logprobs) * kLogprobBytes : 0);
}

/// An answer ends where the context does. A stream waits for its reader, so only its echo is ever held.
void require_room(const Parameters& parameters, std::string_view name, const CompletionRequest& request,
                  const ServedModel& model) {
  size_t held = 0;
  for (const Prompt& prompt : request.prompts) {
    const size_t length = prompt.tokens.size();
    parameters.require_room(name, prompt, request.generation.max_tokens == 0 ? 0 : 1, model);
    const size_t generated = std::min(request.generation.max_tokens_after(length), model.context - length);
    held += (request.echo ? length : 0) + (request.stream ? 0 : generated);
  }
  parameters.require_small_answer("max_tokens", held * request.choices_per_prompt * bytes_per_token(request),
                                  "ask for fewer tokens, choices or logprobs, or for a stream", model);
}

}  // namespace

CompletionRequest read_text_request(Parameters& parameters, const ServedModel& model) {
  constexpr size_t kDefaultTokens = 16;
  CompletionRequest request = read_shared(parameters, model);
  request.generation.limit_tokens(parameters.integer("max_tokens", 0, kMaxCount), kDefaultTokens);
  request.logprobs = parameters.integer("logprobs", 0, kMaxLogprobs);
  request.echo = parameters.boolean("echo");
  request.prompts = parameters.prompts(
      "prompt", model, kMaxChoices / request.choices_per_prompt, [&](const std::string& text) {
        parameters.require_plausible_size("prompt", text.size(), model);
        return model.tokenizer.encode(text, Tokenizer::Specials::Add, "prompt");
      });
  parameters.refuse_the_rest(kNeutralValues);
  require_room(parameters, "prompt", request, model);
  return request;
}

CompletionRequest read_chat_request(Parameters& parameters, const ServedModel& model) {
  CompletionRequest request = read_shared(parameters, model);
  if (!model.chat_template)
    parameters.refuse("model", "cannot chat: " + model.why_no_chat, "unsupported_model");
  request.is_chat = true;
  const int64_t likeliest = parameters.integer("top_logprobs", 0, kMaxLogprobs).value_or(0);
  if (parameters.boolean("logprobs")) request.logprobs = likeliest;
  if (likeliest > 0 && !request.logprobs) parameters.refuse("top_logprobs", "needs 'logprobs' to be true");

  std::optional<size_t> asked = parameters.integer("max_tokens", 1, kMaxCount);
  if (const auto newer = parameters.integer("max_completion_tokens", 1, kMaxCount)) asked = *newer;
  const size_t fitting = model.answer_bytes / (request.choices_per_prompt * bytes_per_token(request));
  request.generation.limit_tokens(asked, request.stream ? model.context : std::max<size_t>(fitting, 1));

  const JsonView messages = read_messages(parameters, model);
  const JsonView variables = read_variables(parameters);
  parameters.refuse_the_rest(kNeutralValues);
  request.prompts.push_back(
      {model.chat_template->encode(model.tokenizer, messages, variables, model.special_tokens)});
  require_room(parameters, "messages", request, model);
  return request;
}

}  // namespace bitfold::server
