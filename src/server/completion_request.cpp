#include "server/completion_request.h"

#include <limits>
#include <random>

#include <fmt/core.h>

#include "base/files/sha256.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "engine/json_schema.h"
#include "server/chat_request.h"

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
    {"suffix", R"("")"},
    {"tool_choice", R"("none")"},
    {"tool_choice", R"("auto")"},
    {"tools", "[]"},
    {"verbosity", R"("medium")"},
};

/// They ask about billing, storage or speed, and so change nothing in the answer.
constexpr const char* kIdleParameters[] = {"store",      "service_tier", "prompt_cache_retention",
                                           "prediction", "cache_prompt", "keep_alive"};

Sampling read_sampling(Parameters& parameters, Sampling sampling) {
  using Limits = std::numeric_limits<int64_t>;
  sampling.temperature = parameters.number("temperature", 0, 2).value_or(sampling.temperature);
  sampling.top_p = parameters.number("top_p", 0, 1).value_or(sampling.top_p);
  sampling.min_p = parameters.number("min_p", 0, 1).value_or(sampling.min_p);
  sampling.typical_p = parameters.number("typical_p", 0, 1).value_or(sampling.typical_p);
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
    if (stop.is_string() && stop.string().empty()) continue;
    const bool fits = stop.is_string() && stop.string().size() <= kMaxStopBytes;
    if (!fits || stops.size() == kMaxStops) {
      parameters.refuse(
          "stop", fmt::format("must be at most {} strings of up to {} bytes", kMaxStops, kMaxStopBytes));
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
  for (const char* name : {"repeat_penalty", "repetition_penalty"}) {  // llama.cpp's name, and transformers'
    rules.repetition_penalty =
        parameters.number(name, LogitRules::kMinRepetitionPenalty, LogitRules::kMaxRepetitionPenalty)
            .value_or(rules.repetition_penalty);
  }
  rules.presence_penalty = parameters.number("presence_penalty", -2, 2).value_or(0);
  rules.frequency_penalty = parameters.number("frequency_penalty", -2, 2).value_or(0);
  add_biases(parameters, model.vocabulary_size, rules.biases);
  return settings;
}

std::optional<JsonView> read_schema(Parameters& parameters, const ServedModel& model) {
  std::optional<Parameters> format = parameters.object("response_format");
  if (!format) return model.schema;
  const std::string type = format->text("type").value_or("");
  if (type == "text") return std::nullopt;
  if (type != "json_object" && type != "json_schema")
    format->refuse("type", "must be text, json_object or json_schema");
  std::optional<Parameters> described = format->object("json_schema");
  // llama.cpp's clients put the schema beside the type.
  const std::optional<JsonView> schema = (described ? described : format)->take("schema");
  if (!schema && type == "json_schema")
    format->refuse("json_schema.schema", "is required", "missing_required_parameter");
  return schema ? JsonView::parse(compact_json(schema->value()), "the schema") : any_object_schema();
}

/// What the cache holds, and how soon it answers, would tell one user of another's prompts.
std::string read_cache_scope(Parameters& parameters) {
  Json scope = Json::array();
  for (const char* name : {"user", "safety_identifier", "prompt_cache_key", "cache_salt"}) {
    const std::optional<JsonView> value = parameters.take(name);
    scope.push_back(value ? value->value() : Json());
  }
  return sha256_of(compact_json(scope));
}

/// Some clients spell "no limit" as -1.
std::optional<size_t> read_limit(Parameters& parameters, std::string_view name, int64_t lowest) {
  const std::optional<JsonView> given = parameters.take(name);
  return given && given->value() == -1 ? kMaxCount : parameters.integer(name, lowest, kMaxCount);
}

/// What the two routes have in common.
CompletionRequest read_shared(Parameters& parameters, const ServedModel& model) {
  CompletionRequest request{
      .choices_per_prompt = static_cast<size_t>(parameters.integer("n", 1, kMaxChoices).value_or(1)),
      .generation = read_generation(parameters, model),
      .stops = read_stops(parameters),
      .cache_scope = read_cache_scope(parameters),
      .stream = parameters.boolean("stream")};
  for (const char* name : kIdleParameters) parameters.take(name);
  if (std::optional<Parameters> options = parameters.object("stream_options")) {
    request.include_usage = options->boolean("include_usage");
    options->boolean("include_obfuscation");
    options->refuse_the_rest();
  }
  return request;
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
  request.generation.limit_tokens(read_limit(parameters, "max_tokens", 0), kDefaultTokens);
  request.logprobs = parameters.integer("logprobs", 0, kMaxLogprobs);
  request.echo = parameters.boolean("echo");
  request.prompts = parameters.prompts(
      "prompt", model, kMaxChoices / request.choices_per_prompt, [&](const std::string& text) {
        parameters.require_plausible_size("prompt", text.size(), model);
        return model.tokenizer.encode(text, Tokenizer::Specials::Add, "prompt");
      });
  const std::optional<JsonView> schema = read_schema(parameters, model);
  parameters.refuse_the_rest(kNeutralValues);
  require_room(parameters, "prompt", request, model);
  if (schema) request.generation.grammar = model.grammars.compile_schema(*schema);
  return request;
}

CompletionRequest read_chat_request(Parameters& parameters, const ServedModel& model) {
  CompletionRequest request = read_shared(parameters, model);
  if (!model.assistant) parameters.refuse("model", "cannot chat: " + model.why_no_chat, "unsupported_model");
  request.is_chat = true;
  const int64_t likeliest = parameters.integer("top_logprobs", 0, kMaxLogprobs).value_or(0);
  if (parameters.boolean("logprobs")) request.logprobs = likeliest;
  if (likeliest > 0 && !request.logprobs) parameters.refuse("top_logprobs", "needs 'logprobs' to be true");

  std::optional<size_t> asked = read_limit(parameters, "max_tokens", 1);
  if (const auto newer = read_limit(parameters, "max_completion_tokens", 1)) asked = newer;
  const size_t fitting = model.answer_bytes / (request.choices_per_prompt * bytes_per_token(request));
  request.generation.limit_tokens(asked, request.stream ? model.context : std::max<size_t>(fitting, 1));

  const JsonView messages = read_messages(parameters, model);
  ReplyRules rules = read_reply_rules(parameters, model);
  rules.schema = read_schema(parameters, model);
  parameters.refuse_the_rest(kNeutralValues);
  ChatPrompt prompt = model.assistant->prompt(messages, rules);
  request.prompts.push_back({std::move(prompt.tokens)});
  request.generation.grammar = std::move(prompt.grammar);
  request.parsing = std::move(prompt.parsing);
  require_room(parameters, "messages", request, model);
  return request;
}

}  // namespace bitfold::server
