#include <algorithm>
#include <cstdlib>

#include <fmt/core.h>

#include "api/loaded_model.h"
#include "api/reply_options.h"
#include "base/files/public_name.h"
#include "base/os/signals.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "cli/command.h"
#include "server/api.h"

namespace bitfold::cli {
namespace {

constexpr const char* kKeyVariable = "BITFOLD_API_KEY";
constexpr int64_t kDefaultContext = 8192;

/// A key that is given but empty is most likely an unset shell variable, and must not leave the server open.
std::string api_key(const Options& options) {
  std::optional<std::string> key = options.text("--api-key");
  if (const char* inherited = std::getenv(kKeyVariable); !key && inherited != nullptr) key = inherited;
  if (!key) return {};
  if (!trim(*key).empty()) return std::string(trim(*key));
  throw UsageError(options.has("--api-key") ? "--api-key" : kKeyVariable, "it is empty",
                   "give a key, or leave it out to serve without one");
}

SchedulerLimits scheduler_limits(const Options& options) {
  constexpr int64_t kDeviceChunk = 512;
  SchedulerLimits limits;
  if (options.text("--device") == "cuda") limits.prefill_chunk = kDeviceChunk;
  limits.slots = options.integer("--slots", 1, 256).value_or(limits.slots);
  limits.queue = options.integer("--queue", 0, 65'536).value_or(limits.queue);
  limits.prefill_chunk = options.integer("--prefill-chunk", 1, 4096).value_or(limits.prefill_chunk);
  return limits;
}

server::HttpLimits http_limits(const Options& options, const SchedulerLimits& work) {
  // Beyond those whose requests are admitted, so that there is always room to ask for /health.
  constexpr size_t kSpareConnections = 512;
  return {.body_bytes = static_cast<size_t>(options.integer("--max-body", 1, 1 << 30).value_or(4'000'000)),
          .connections = work.slots + work.queue + kSpareConnections,
          .patience = std::chrono::seconds(options.integer("--client-timeout", 1, 86'400).value_or(30)),
          .grace = std::chrono::seconds(options.integer("--shutdown-timeout", 0, 86'400).value_or(0))};
}

server::Access access_rules(const Options& options, const server::HttpServer& http, std::string key) {
  std::vector<std::string> hosts = options.list("--allow-host");
  if (http.is_loopback() && options.has("--host")) hosts.push_back(*options.text("--host"));
  return server::Access(
      {std::move(key), http.is_loopback(), std::move(hosts), options.list("--allow-origin")});
}

server::ModelSetup model_setup(const Options& options) {
  const std::string given = *options.text("MODEL");
  return {
      .name = options.text("--name").value_or(public_name(given)),
      .alias = options.text("--name").value_or(given),
      .context = static_cast<size_t>(options.integer("--context", 1, kMaxTokens).value_or(kDefaultContext)),
      .answer_bytes = static_cast<size_t>(options.integer("--max-answer", 1).value_or(128'000'000)),
      .ignores_generation_config = options.has("--ignore-generation-config"),
      .special_tokens = special_tokens_in_messages(options),
      .schema = json_schema(options)};
}

void run_serve(const Options& options, Console& console) {
  const std::string key = api_key(options);
  server::ModelSetup setup = model_setup(options);
  const SchedulerLimits limits = scheduler_limits(options);
  // Before the model, so that a port which is taken does not wait for a download.
  server::HttpServer http(options.text("--host").value_or("127.0.0.1"),
                          static_cast<uint16_t>(options.integer("--port", 0, 65'535).value_or(8000)),
                          http_limits(options, limits));
  server::Access access = access_rules(options, http, key);
  if (key.empty() && !http.is_loopback()) {
    console.warn(fmt::format("anyone who can reach {} can use the model; set --api-key", http.url()));
  }

  LoadedModel loaded(options, console);
  constexpr size_t kKeptTextsPerSlot = 32;
  loaded.engine_setup.context = setup.context;
  loaded.engine_setup.sequences = limits.slots;
  if (loaded.engine_setup.kept_texts > 0) loaded.engine_setup.kept_texts = kKeptTextsPerSlot * limits.slots;
  server::ServedModel model(loaded.decoder, loaded.folder(), std::move(setup), console);
  Engine engine = loaded.make_engine(model.tokenizer);
  if (options.has("--context")) engine.require_context(model.context, "--context");
  model.context = engine.context();
  server::Api api(engine, model, limits, std::move(access), console);
  http.run(api, [&] {
    // One line either way, so that a script can wait for it.
    Console::print(options.has("--json")
                       ? fmt::format("{{\"url\": \"{}\", \"model\": {}, \"context\": {}}}\n", http.url(),
                                     server::json_string(model.name), model.context)
                       : fmt::format("Serving {} at {}/v1, with a context of {} tokens\n",
                                     printable(model.name), http.url(), model.context));
  });
  if (api.is_broken()) std::rethrow_exception(api.breakdown());
  exit_at_once(0);  // a step of a large model can take many seconds, and nobody is left to want its result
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
             {"--name", "NAME", "What clients call the model (default: its Hub name, or its folder's)"},
             {schema_option().name, "FILE", "The schema of answers to requests that have no response_format"},
             ignore_generation_config_option()}},
           {"Access",
            {{"--api-key", "K", "Require this key (default: $BITFOLD_API_KEY, or none)"},
             {.name = "--allow-origin",
              .value = "ORIGIN",
              .help = "Let web pages from there use it (CORS); * for any",
              .repeatable = true},
             {.name = "--allow-host",
              .value = "NAME",
              .help = "Answer to this name too, as behind a proxy; * for any",
              .repeatable = true},
             special_tokens_option()}},
           {"Limits",
            {{"--context", "N", "Tokens in a prompt and its answer (default 8192, or the model's limit)"},
             {"--slots", "N", "Sequences that decode in one batch (default 8)"},
             {"--queue", "N", "Requests taken beyond that number (default 64)"},
             {"--max-body", "BYTES", "The largest request (default 4000000)"},
             {"--max-answer", "BYTES", "About the largest answer that is not streamed (default 128000000)"},
             {"--shutdown-timeout", "SECONDS", "How long requests may go on after a signal (default 0)"},
             {"--client-timeout", "SECONDS", "How long a client may keep the server waiting (default 30)"},
             {"--prefill-chunk", "N",
              "Prompt tokens run between two tokens of a stream (default 64; cuda 512)"}}},
           engine_options(),
           model_options()},
          run_serve};
}

}  // namespace bitfold::cli
