#include "server/metrics.h"

#include <fmt/core.h>

namespace bitfold::server {

HttpResponse metrics(const Engine& engine, const Scheduler& scheduler) {
  struct Metric {
    std::string_view name;
    size_t value;
    std::string_view help;
  };
  const Engine::Counts& counts = engine.counts();
  const Metric all[] = {
      {"requests", scheduler.admitted(), "Requests that are running or queued."},
      {"busy_slots", scheduler.busy_slots(), "Sequences that are running."},
      {"cache_bytes", counts.cache_bytes, "Memory that all caches take."},
      {"cache_budget_bytes", engine.budget(), "The most that they may."},
      {"steps_total", counts.steps, "Passes of the model."},
      {"prompt_tokens_total", counts.prompt_tokens, "Tokens of prompts, for each choice."},
      {"cached_tokens_total", counts.cached_tokens, "Those that came from the prefix cache."},
      {"generated_tokens_total", counts.generated_tokens, "Tokens that were chosen."},
      {"drafted_tokens_total", counts.drafted_tokens, "Guesses that were checked."},
      {"accepted_tokens_total", counts.accepted_tokens, "Those that saved a step."},
      {"preemptions_total", scheduler.preemptions(), "Times that a sequence gave up its slot."}};
  HttpResponse response{
      .status = 200, .body = "", .content_type = "text/plain; version=0.0.4; charset=utf-8"};
  for (const auto& [name, value, help] : all) {
    response.body += fmt::format("# HELP bitfold_{0} {1}\n# TYPE bitfold_{0} {2}\nbitfold_{0} {3}\n", name,
                                 help, name.ends_with("_total") ? "counter" : "gauge", value);
  }
  return response;
}

}  // namespace bitfold::server
