#pragma once

#include <memory>

#include "engine/scheduler.h"
#include "server/http_server.h"
#include "server/parameters.h"

namespace bitfold::server {

/// A job that a client waits for.
class ApiJob : public Job {
 public:
  struct Context {
    const ServedModel& model;
    std::shared_ptr<Client> client;
    Reporter& log;
  };

  explicit ApiJob(Context context)
      : model_(context.model), client_(std::move(context.client)), log_(context.log) {}

  Demand demand() const override {
    return client_->is_abandoned()   ? Demand::Cancelled
           : client_->is_congested() ? Demand::Paused
                                     : Demand::Wanted;
  }

  void fail(std::string_view message) override {
    log_.warn("a request failed: " + std::string(message));
    const std::string error = server_failure(model_, message).json();
    if (is_streaming_) return stream_event(error, /*last=*/true);
    client_->send({500, error});
  }

 protected:
  const ServedModel& model() const { return model_; }
  void answer(std::string json) { client_->send({200, std::move(json)}); }

  void stream_event(const std::string& data, bool last = false, const std::string& name = {}) {
    is_streaming_ = true;
    client_->stream((name.empty() ? "" : "event: " + name + "\n") + "data: " + data + "\n\n", last);
  }

 private:
  const ServedModel& model_;
  std::shared_ptr<Client> client_;
  Reporter& log_;
  bool is_streaming_ = false;
};

/// Each reads its route's parameters, and throws if they cannot be honoured.
std::unique_ptr<Job> text_completion_job(Parameters& parameters, ApiJob::Context context);
std::unique_ptr<Job> chat_completion_job(Parameters& parameters, ApiJob::Context context);
std::unique_ptr<Job> response_job(Parameters& parameters, ApiJob::Context context);
std::unique_ptr<Job> embedding_job(Parameters& parameters, ApiJob::Context context);

}  // namespace bitfold::server
