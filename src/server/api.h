#pragma once

#include <ctime>
#include <string>

#include "server/access.h"
#include "server/api_job.h"
#include "server/work_queue.h"

namespace bitfold::server {

/// OpenAI's routes, over one model. A request takes its place in the scheduler before it is even parsed, so a
/// full server refuses at no cost. It is then prepared in the background.
class Api final : public HttpService {
 public:
  /// `log` is told of failed requests, on the scheduler's thread.
  Api(Engine& engine, const ServedModel& model, const SchedulerLimits& limits, Access access, Reporter& log);

  std::string headers_for(const HttpRequest& head) const override { return access_.cors_headers(head); }
  std::optional<HttpResponse> screen(const HttpRequest& head) override;
  void serve(HttpRequest request, std::shared_ptr<Client> client) override;
  HttpResponse refusal(int status, std::string_view message) override;
  bool is_broken() const override { return breakdown() != nullptr; }

  /// Why it is broken.
  std::exception_ptr breakdown() const { return scheduler_.breakdown(); }

 private:
  HttpResponse describe(std::string_view path) const;
  std::unique_ptr<Job> prepare(const HttpRequest& request, std::shared_ptr<Client> client) const;
  void submit(Scheduler::Ticket ticket, const HttpRequest& request, const std::shared_ptr<Client>& client);

  const Engine& engine_;
  const ServedModel& model_;
  Access access_;
  Reporter& log_;
  std::time_t started_ = std::time(nullptr);
  Scheduler scheduler_;
  /// Two threads, so that one large body does not hold up the small ones.
  WorkQueue preparation_{2};
};

}  // namespace bitfold::server
