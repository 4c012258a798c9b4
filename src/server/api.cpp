#include "server/api.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "server/metrics.h"

namespace bitfold::server {
namespace {

constexpr std::string_view kHealth = "/health";
constexpr std::string_view kMetrics = "/metrics";
constexpr std::string_view kModels = "/v1/models";
constexpr std::string_view kOneModel = "/v1/models/";

struct JobRoute {
  std::string_view path;
  std::unique_ptr<Job> (*make_job)(Parameters&, ApiJob::Context);
};

constexpr JobRoute kJobRoutes[] = {{"/v1/completions", text_completion_job},
                                   {"/v1/chat/completions", chat_completion_job},
                                   {"/v1/responses", response_job},
                                   {"/v1/embeddings", embedding_job}};

const JobRoute* find_job_route(std::string_view path) {
  const auto* route = std::ranges::find(kJobRoutes, path, &JobRoute::path);
  return route == std::end(kJobRoutes) ? nullptr : route;
}

HttpResponse response_to(const ApiError& error, std::string headers = {}) {
  return {error.status, error.json(), std::move(headers)};
}

ApiError unknown_model(const ServedModel& model) {
  return {404, fmt::format("there is no such model here; this server has '{}'", model.name),
          "model_not_found", "model"};
}

}  // namespace

Api::Api(Engine& engine, const ServedModel& model, const SchedulerLimits& limits, Access access,
         Reporter& log)
    : engine_(engine), model_(model), access_(std::move(access)), log_(log), scheduler_(engine, limits) {}

std::optional<HttpResponse> Api::screen(const HttpRequest& head) {
  if (const std::optional<ApiError> error = access_.refusal_of_stranger(head)) return response_to(*error);
  if (head.method == "OPTIONS" && !head.origin.empty()) return access_.preflight(head);  // it carries no key
  if (head.path != kHealth && !access_.has_key(head)) {
    return response_to(
        {401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'", "invalid_api_key"},
        "WWW-Authenticate: Bearer\r\n");
  }
  const bool describes = head.path == kHealth || head.path == kMetrics || head.path == kModels ||
                         head.path.starts_with(kOneModel);
  if (!describes && find_job_route(head.path) == nullptr) {
    std::vector<std::string> paths = {std::string(kHealth), std::string(kMetrics), std::string(kModels)};
    for (const JobRoute& route : kJobRoutes) paths.emplace_back(route.path);
    return response_to({404, "there is no such route; this server has " + join(paths), "unknown_url"});
  }
  const std::string method = describes ? "GET" : "POST";
  if (head.method == method) return std::nullopt;
  return response_to({405, "this route takes " + method, "method_not_allowed"}, "Allow: " + method + "\r\n");
}

HttpResponse Api::refusal(int status, std::string_view message) {
  return response_to(
      {status, std::string(message), status == 413 || status == 431 ? "request_too_large" : ""});
}

HttpResponse Api::describe(std::string_view path) const {
  if (path == kHealth) {
    return {200, fmt::format(R"({{"status":"ok","requests":{},"busy_slots":{}}})", scheduler_.admitted(),
                             scheduler_.busy_slots())};
  }
  if (path == kMetrics) return metrics(engine_, scheduler_);
  const std::string card =
      fmt::format(R"({{"id":{},"object":"model","created":{},"owned_by":"bitfold","max_model_len":{}}})",
                  json_string(model_.name), started_, model_.context);
  if (path == kModels) return {200, fmt::format(R"({{"object":"list","data":[{}]}})", card)};
  return model_.is_called(path.substr(kOneModel.size())) ? HttpResponse{200, card}
                                                         : response_to(unknown_model(model_));
}

void Api::serve(HttpRequest request, std::shared_ptr<Client> client) {
  if (request.method == "GET") return client->send(describe(request.path));
  Scheduler::Ticket place = scheduler_.admit();
  if (!place) {
    return client->send(response_to({429, "the queue is full; try again shortly", "rate_limit_exceeded"},
                                    "Retry-After: 1\r\n"));
  }
  preparation_.push(
      WorkQueue::Chore([this, ticket = std::move(place), whole = std::move(request),
                        asker = std::move(client)]() mutable { submit(std::move(ticket), whole, asker); }));
}

void Api::submit(Scheduler::Ticket ticket, const HttpRequest& request,
                 const std::shared_ptr<Client>& client) {
  const auto refuse = [&](const ApiError& error) {
    ticket.reset();
    client->send(response_to(error));
  };
  try {
    if (client->is_abandoned()) return;
    std::unique_ptr<Job> job = prepare(request, client);
    scheduler_.submit(std::move(ticket), std::move(job));
  } catch (const ApiError& error) {
    refuse(error);
  } catch (const Error& error) {  // the template or the tokenizer turned the input down
    const std::string message = model_.without_path(error.what());
    refuse({400, message.substr(0, message.find("; correct the file"))});
  } catch (const std::exception& error) {
    refuse(server_failure(model_, error.what()));
  }
}

std::unique_ptr<Job> Api::prepare(const HttpRequest& request, std::shared_ptr<Client> client) const {
  Parameters parameters = Parameters::parse(request.body);
  if (!model_.is_called(parameters.text("model").value_or(model_.name))) throw unknown_model(model_);
  // These label a request, and ask nothing of its answer.
  for (const char* label : {"user", "safety_identifier", "prompt_cache_key", "metadata"})
    parameters.take(label);
  return find_job_route(request.path)->make_job(parameters, {model_, std::move(client), log_});
}

}  // namespace bitfold::server
