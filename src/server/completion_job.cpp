// The responses and the chunks of /v1/completions and /v1/chat/completions.
#include <ctime>

#include <fmt/core.h>

#include "base/json/json.h"
#include "server/api_job.h"
#include "server/completion.h"
#include "text/unicode.h"

namespace bitfold::server {
namespace {

/// A token that is only part of a character is spelled "bytes:\xe2\x82".
std::string token_name(const std::string& bytes) {
  if (!find_invalid_utf8(bytes)) return bytes;
  std::string name = "bytes:";
  for (const char byte : bytes) name += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return name;
}

Json chat_logprobs(std::span<const ScoredToken> scores, const Tokenizer& tokenizer) {
  const auto describe = [&](Token token, float logprob) {
    const std::string bytes = tokenizer.bytes_of(token);
    return Json{{"token", token_name(bytes)},
                {"logprob", logprob},
                {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  };
  Json content = Json::array();
  for (const ScoredToken& scored : scores) {
    Json entry = describe(scored.token, *scored.logprob);
    Json& likeliest = entry["top_logprobs"] = Json::array();
    for (const auto& [token, logprob] : scored.likeliest) likeliest.push_back(describe(token, logprob));
    content.push_back(std::move(entry));
  }
  return {{"content", std::move(content)}, {"refusal", nullptr}};
}

Json text_logprobs(std::span<const ScoredToken> scores, const Tokenizer& tokenizer) {
  Json columns;
  for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"})
    columns[key] = Json::array();
  for (const ScoredToken& scored : scores) {
    const std::string name = token_name(tokenizer.bytes_of(scored.token));
    Json likeliest;
    for (const auto& [token, logprob] : scored.likeliest) {
      likeliest.emplace(token_name(tokenizer.bytes_of(token)), logprob);
    }
    if (scored.logprob) likeliest.emplace(name, *scored.logprob);
    columns["tokens"].push_back(name);
    columns["token_logprobs"].push_back(scored.logprob ? Json(*scored.logprob) : Json());
    columns["top_logprobs"].push_back(std::move(likeliest));
    columns["text_offset"].push_back(scored.offset);
  }
  return columns;
}

class CompletionJob final : public ApiJob {
 public:
  CompletionJob(CompletionRequest request, Context context)
      : ApiJob(std::move(context)), request_(std::move(request)), choices_(request_.choice_count()) {}

  size_t task_count() const override { return choices_.size(); }

  std::unique_ptr<Task> start(size_t index) override {
    return std::make_unique<Completion>(model(), request_, index, usage_, [this, index](Delta delta) {
      return request_.stream ? stream(index, delta) : gather(index, std::move(delta));
    });
  }

  void finish() override {
    if (request_.stream) {
      if (request_.include_usage) stream_event(envelope("", usage()));
      return stream_event("[DONE]", /*last=*/true);
    }
    std::string choices;  // as text, which takes a fraction of the memory of a tree
    for (size_t index = 0; index < choices_.size(); ++index) {
      choices += (index > 0 ? "," : "") + choice(index, choices_[index].whole);
    }
    answer(envelope(choices, usage()));
  }

 private:
  struct Choice {
    bool has_begun = false;
    size_t streamed_calls = 0;
    Delta whole;
  };

  void gather(size_t index, Delta delta) {
    Delta& whole = choices_[index].whole;
    whole.reply.append(delta.reply);
    std::ranges::move(delta.scores, std::back_inserter(whole.scores));
    whole.finish_reason = delta.finish_reason;
  }

  void stream(size_t index, const Delta& delta) {
    const bool opens_message = request_.is_chat && !choices_[index].has_begun;
    if (!opens_message && delta.reply.is_empty() && delta.scores.empty() && delta.finish_reason == nullptr)
      return;
    stream_event(envelope(choice(index, delta), request_.include_usage ? "null" : ""));
    choices_[index].has_begun = true;
    choices_[index].streamed_calls += delta.reply.calls.size();
  }

  std::string choice(size_t index, const Delta& delta) const {
    Json json = {{"index", index}};
    if (request_.is_chat) {
      Json& message = json[request_.stream ? "delta" : "message"] = delta.reply.message();
      if (choices_[index].has_begun) message.erase("role");
      for (size_t i = 0; request_.stream && i < delta.reply.calls.size(); ++i)
        message["tool_calls"][i]["index"] = choices_[index].streamed_calls + i;
    } else {
      json["text"] = delta.reply.content;
    }
    const auto describe = request_.is_chat ? chat_logprobs : text_logprobs;
    json["logprobs"] = request_.logprobs ? describe(delta.scores, model().tokenizer) : Json();
    json["finish_reason"] = delta.finish_reason != nullptr ? Json(delta.finish_reason) : Json();
    return compact_json(json);
  }

  std::string usage() const {
    return compact_json({{"prompt_tokens", usage_.prompt},
                         {"completion_tokens", usage_.generated},
                         {"total_tokens", usage_.prompt + usage_.generated},
                         {"prompt_tokens_details", {{"cached_tokens", usage_.cached}}},
                         {"completion_tokens_details", {{"reasoning_tokens", usage_.reasoning}}}});
  }

  /// An empty `usage` is left out.
  std::string envelope(std::string_view choices, std::string_view usage) const {
    const char* object = !request_.is_chat ? "text_completion"
                         : request_.stream ? "chat.completion.chunk"
                                           : "chat.completion";
    return fmt::format(R"({{"id":"{}","object":"{}","created":{},"model":{},"choices":[{}]{}{}}})", id_,
                       object, created_, json_string(model().name), choices,
                       usage.empty() ? "" : R"(,"usage":)", usage);
  }

  CompletionRequest request_;
  std::vector<Choice> choices_;
  std::string id_ = new_id(request_.is_chat ? "chatcmpl-" : "cmpl-");
  std::time_t created_ = std::time(nullptr);
  Usage usage_{request_};
};

}  // namespace

std::unique_ptr<Job> text_completion_job(Parameters& parameters, ApiJob::Context context) {
  CompletionRequest request = read_text_request(parameters, context.model);
  return std::make_unique<CompletionJob>(std::move(request), std::move(context));
}

std::unique_ptr<Job> chat_completion_job(Parameters& parameters, ApiJob::Context context) {
  CompletionRequest request = read_chat_request(parameters, context.model);
  return std::make_unique<CompletionJob>(std::move(request), std::move(context));
}

}  // namespace bitfold::server
