#pragma once

#include "engine/scheduler.h"
#include "server/http_server.h"

namespace bitfold::server {

/// In Prometheus's text format. It never waits for the model.
HttpResponse metrics(const Engine& engine, const Scheduler& scheduler);

}  // namespace bitfold::server
