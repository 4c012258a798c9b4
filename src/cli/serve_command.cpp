#include <algorithm>
#include <cstdlib>

#include <fmt/core.h>

#include "api/loaded_model.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "cli/command.h"
#include "server/api.h"

namespace bitfold::cli {
namespace {

constexpr const char* kKeyVariable = "BITFOLD_API_KEY";

/// A key that is given but empty is most likely an unset shell variable, and must not leave the server open.
std::string api_key(const Options& options) {
  std::optional<std::string> key = options.text("--api-key");
  if (const char* inherited = std::getenv(kKeyVariable); !key && inherited != nullptr) key = inherited;
  if (!key) return {};
  if (!trim(*key).empty()) return std::string(trim(*key));
  throw UsageError(options.has("--api-key") ? "--api-key" : kKeyVariable, "it is empty",
                   "give a key, or leave it out to serve without one");
}

server::SchedulerLimits scheduler_limits(const Options& options) {
  constexpr int64_t kDeviceChunk = 512;
  server::SchedulerLimits limits;
  if (options.text("--device") == "cuda") limits.prefill_chunk = kDeviceChunk;
  limits.slots = options.integer("--slots", 1, 256).value_or(limits.slots);
  limits.queue = options.integer("--queue", 0, 65'536).value_or(limits.queue);
  limits.prefill_chunk = options.integer("--prefill-chunk", 1, 4096).value_or(limits.prefill_chunk);
  return limits;
}

server::HttpLimits http_limits(const Options& options, const server::SchedulerLimits& work) {
  // Beyond those whose requests are admitted, so that there is always room to ask for /health.
  constexpr size_t kSpareConnections = 512;
  return {.body_bytes = static_cast<size_t>(options.integer("--max-body", 1, 1 << 30).value_or(4'000'000)),
          .connections = work.slots + work.queue + kSpareConnections,
          .patience = std::chrono::seconds(options.integer("--client-timeout", 1, 86'400).value_or(30))};
}

void run_serve(const Options& options, Console& console) {
  constexpr size_t kDefaultContext = 8192;
  const std::string key = api_key(options);
  const std::optional<int64_t> context = options.integer("--context", 1, kMaxTokens);
  const server::SchedulerLimits limits = scheduler_limits(options);
  // Before the model, so that a port which is taken does not wait for a download.
  server::HttpServer http(options.text("--host").value_or("127.0.0.1"),
                          static_cast<uint16_t>(options.integer("--port", 0, 65'535).value_or(8000)),
                          http_limits(options, limits));
  if (key.empty() && !http.is_loopback()) {
    console.warn(fmt::format("anyone who can reach {} can use the model; set --api-key", http.url()));
  }

  LoadedModel loaded(options, console);
  if (context) loaded.decoder.require_context(*context, "--context");
  const server::ServedModel model(
      loaded.decoder, loaded.folder(), options.text("--name").value_or(*options.text("MODEL")),
      context.value_or(std::min(loaded.decoder.context(), kDefaultContext)), console);
  server::Api api(loaded.decoder, model, limits, key, console);
  http.run(api, [&] {
    // One line either way, so that a script can wait for it.
    Console::print(options.has("--json")
                       ? fmt::format("{{\"url\": \"{}\", \"model\": {}, \"context\": {}}}\n", http.url(),
                                     server::json_string(model.name), model.context)
                       : fmt::format("Serving {} at {}/v1, with a context of {} tokens\n",
                                     printable(model.name), http.url(), model.context));
  });
}

}  // namespace

Command serve_command() {
  return {"serve",
          "Serve a model over HTTP, with OpenAI's API",
          "bitfold serve smol-qint8 --port 8000",
          {{"Options",
            {model_argument("MODEL"),
             {"--host", "H", "The address to listen on (default 127.0.0.1)"},
             {"--port", "P", "The port (default 8000); 0 takes a free one"},
             {"--api-key", "K", "Require this key (default: $BITFOLD_API_KEY, or none)"},
             {"--name", "NAME", "What clients call the model (default: MODEL as given)"}}},
           {"Limits",
            {{"--context", "N", "Tokens in a prompt and its answer (default 8192, or the model's limit)"},
             {"--slots", "N", "Sequences that decode in one batch (default 8)"},
             {"--queue", "N", "Requests taken beyond that number (default 64)"},
             {"--max-body", "BYTES", "The largest request (default 4000000)"},
             {"--client-timeout", "SECONDS", "How long a client may keep the server waiting (default 30)"},
             {"--prefill-chunk", "N",
              "Prompt tokens run between two tokens of a stream (default 64; cuda 512)"}}},
           inference_options()},
          run_serve};
}

}  // namespace bitfold::cli
