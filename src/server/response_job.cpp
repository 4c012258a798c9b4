// The answers and the events of /v1/responses.
#include <ctime>

#include "base/json/json.h"
#include "server/api_job.h"
#include "server/completion.h"

namespace bitfold::server {
namespace {

/// The request's own settings, which an answer repeats.
Json settings_of(Parameters& parameters) {
  Json settings = {{"instructions", nullptr},
                   {"max_output_tokens", nullptr},
                   {"metadata", Json::object()},
                   {"parallel_tool_calls", true},
                   {"reasoning", nullptr},
                   {"temperature", nullptr},
                   {"text", {{"format", {{"type", "text"}}}}},
                   {"tool_choice", "auto"},
                   {"tools", Json::array()},
                   {"top_p", nullptr}};
  for (const auto& [name, value] : settings.items()) {
    if (const std::optional<JsonView> given = parameters.take(name)) value = given->value();
  }
  return settings;
}

class ResponseJob final : public ApiJob {
 public:
  ResponseJob(CompletionRequest request, Json settings, Context context)
      : ApiJob(std::move(context)), request_(std::move(request)), response_(std::move(settings)) {
    response_.update({{"id", new_id("resp_")},
                      {"object", "response"},
                      {"created_at", std::time(nullptr)},
                      {"model", model().name},
                      {"status", "in_progress"},
                      {"store", false},
                      {"error", nullptr},
                      {"incomplete_details", nullptr},
                      {"usage", nullptr},
                      {"output", Json::array()}});
  }

  size_t task_count() const override { return 1; }

  std::unique_ptr<Task> start(size_t index) override {
    return std::make_unique<Completion>(model(), request_, index, usage_,
                                        [this](const Delta& delta) { add(delta); });
  }

  void finish() override {
    if (item_.is_null() && response_["output"].empty()) open_text(kMessage);
    close_item();
    response_["status"] = status();
    if (is_cut_short_) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
    response_["usage"] = {
        {"input_tokens", usage_.prompt},
        {"input_tokens_details", {{"cached_tokens", usage_.cached}, {"cache_write_tokens", 0}}},
        {"output_tokens", usage_.generated},
        {"output_tokens_details", {{"reasoning_tokens", usage_.reasoning}}},
        {"total_tokens", usage_.prompt + usage_.generated}};
    if (!request_.stream) return answer(compact_json(response_));
    send(status(), {{"response", response_}}, /*last=*/true);
  }

 private:
  struct TextKind {
    const char* item;
    const char* id_prefix;
    const char* part;
  };
  static constexpr TextKind kReasoning{"reasoning", "rs_", "reasoning_text"};
  static constexpr TextKind kMessage{"message", "msg_", "output_text"};

  const char* status() const { return is_cut_short_ ? "incomplete" : "completed"; }

  void add(const Delta& delta) {
    if (events_ == 0) {
      send("created", {{"response", response_}});
      send("in_progress", {{"response", response_}});
    }
    add_text(kReasoning, delta.reply.reasoning);
    add_text(kMessage, delta.reply.content);
    for (const ToolCall& call : delta.reply.calls) add_call(call);
    is_cut_short_ = delta.finish_reason != nullptr && delta.finish_reason == std::string_view("length");
  }

  void add_text(const TextKind& kind, const std::string& text) {
    if (text.empty()) return;
    if (item_.is_null() || item_["type"] != kind.item) open_text(kind);
    item_["content"][0]["text"].get_ref<std::string&>() += text;
    send_within(std::string(kind.part) + ".delta",
                {{"content_index", 0}, {"delta", text}, {"logprobs", Json::array()}});
  }

  void open_text(const TextKind& kind) {
    Json item = {{"id", new_id(kind.id_prefix)}, {"type", kind.item}, {"content", Json::array()}};
    Json part = {{"type", kind.part}, {"text", ""}};
    if (&kind == &kMessage) {
      item["role"] = "assistant";
      part["annotations"] = Json::array();
    } else {
      item["summary"] = Json::array();
    }
    open_item(std::move(item));
    send_within("content_part.added", {{"content_index", 0}, {"part", part}});
    item_["content"].push_back(std::move(part));
  }

  void add_call(const ToolCall& call) {
    open_item({{"id", new_id("fc_")},
               {"type", "function_call"},
               {"call_id", call.id},
               {"name", call.name},
               {"arguments", ""}});
    item_["arguments"] = call.arguments;
    send_within("function_call_arguments.delta", {{"delta", call.arguments}});
    send_within("function_call_arguments.done", {{"name", call.name}, {"arguments", call.arguments}});
    close_item();
  }

  void open_item(Json item) {
    close_item();
    item_ = std::move(item);
    item_["status"] = "in_progress";
    send_within("output_item.added", {{"item", item_}});
  }

  void close_item() {
    if (item_.is_null()) return;
    for (const Json& part : item_.value("content", Json::array())) {
      send_within(part["type"].get<std::string>() + ".done",
                  {{"content_index", 0}, {"text", part["text"]}, {"logprobs", Json::array()}});
      send_within("content_part.done", {{"content_index", 0}, {"part", part}});
    }
    item_["status"] = status();
    send_within("output_item.done", {{"item", item_}});
    response_["output"].push_back(std::exchange(item_, nullptr));
  }

  /// An event of the open item.
  void send_within(const std::string& type, Json event) {
    event["output_index"] = response_["output"].size();
    if (!event.contains("item")) event["item_id"] = item_["id"];
    send(type, std::move(event));
  }

  void send(const std::string& type, Json event, bool last = false) {
    if (!request_.stream) return;
    event["type"] = "response." + type;
    event["sequence_number"] = events_++;
    stream_event(compact_json(event), last, event["type"]);
  }

  CompletionRequest request_;
  Usage usage_{request_};
  Json response_;
  /// The one that is being written, or null.
  Json item_;
  size_t events_ = 0;
  bool is_cut_short_ = false;
};

}  // namespace

std::unique_ptr<Job> response_job(Parameters& parameters, ApiJob::Context context) {
  Parameters chat = as_chat_parameters(parameters);
  CompletionRequest request = read_chat_request(chat, context.model);
  return std::make_unique<ResponseJob>(std::move(request), settings_of(parameters), std::move(context));
}

}  // namespace bitfold::server
