// `eval` and `bench`: a model's quality, and its speed.
#include <fmt/core.h>

#include "api/loaded_model.h"
#include "api/reports.h"
#include "api/requests.h"
#include "backends/cuda/host/device_backend.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "base/table.h"
#include "cli/command.h"
#include "jobs/benchmark.h"
#include "jobs/evaluate.h"

namespace bitfold::cli {
namespace {

void run_eval(const Options& options, Console& console) {
  const ScoredText text = scored_text(options);
  LoadedModel model(options, console);
  const size_t context = text.context_for(model.decoder);
  const Evaluation result = model.evaluate(text, options.text("--reference"), console);

  std::vector<TableRow> rows = {
      {"tokens scored", fmt::format("{}, in windows of {}", format_count(result.tokens), context)}};
  if (result.perplexity) rows.push_back({"perplexity", fmt::format("{:.4f}", *result.perplexity)});
  if (result.states) {
    rows.push_back({"hidden states' error", fmt::format("{:.2f}%", 100 * result.states->relative_error)});
    rows.push_back({"cosine", fmt::format("{:.5f}", result.states->cosine)});
  }
  if (const auto& comparison = result.comparison) {
    const double change = 100 * (*result.perplexity / comparison->reference_perplexity - 1);
    rows.back().back() +=
        fmt::format(" ({:+.2f}% from the reference's {:.4f})", change, comparison->reference_perplexity);
    rows.push_back({"KL divergence", fmt::format("{:.5f} nats a token", comparison->kl)});
    rows.push_back({"top-1 agreement", fmt::format("{:.2f}%", 100 * comparison->top1_agreement)});
  }
  print_result(options, evaluation_json(result, context), format_table(rows));
}

void run_bench(const Options& options, Console& console) {
  const std::optional<int64_t> prompt = options.integer("--prompt", 0, kMaxTokens);
  const std::optional<int64_t> generated = options.integer("--generate", 0, kMaxTokens);
  const std::optional<int64_t> repeats = options.integer("--repeats", 1);
  if (prompt == 0 && generated == 0)
    options.fail("--generate", "with no prompt either, there is nothing to time", "use 1 or more");
  LoadedModel model(options, console);
  BenchmarkRequest request = usual_benchmark(model.decoder, model.folder());
  request.prompt_tokens = prompt.value_or(request.prompt_tokens);
  request.generated_tokens = generated.value_or(request.generated_tokens);
  if (request.generated_tokens > 0 && !model.decoder.spec().is_causal())
    options.fail("--generate", "an encoder generates nothing", "leave the option out");
  request.repeats = repeats.value_or(request.repeats);
  request.sampling = with_token_choice(request.sampling, options);
  if (options.has("--draft")) request.engine = model.engine_setup;
  const Speeds speeds = benchmark(model.decoder, request, console);

  const device::Backend* backend = model.runtime.backend.get();
  const uint64_t peak = peak_resident_bytes();
  print_result(options,
               {{"prefill_tokens_per_s", speeds.prefill_tokens_per_s},
                {"decode_tokens_per_s", speeds.decode_tokens_per_s},
                {"prompt_tokens", request.prompt_tokens},
                {"generated_tokens", request.generated_tokens},
                {"device", backend ? "cuda" : "cpu"},
                {"isa", isa_name(model.runtime.isa)},
                {"threads", model.runtime.pool.size()},
                {"peak_rss_bytes", peak}},
               format_table({{"prefill", fmt::format("{:.1f} tokens/s ({} tokens)",
                                                     speeds.prefill_tokens_per_s, request.prompt_tokens)},
                             {"decode", fmt::format("{:.1f} tokens/s ({} tokens)", speeds.decode_tokens_per_s,
                                                    request.generated_tokens)},
                             {"machine", backend ? backend->properties().name
                                                 : fmt::format("{}, {} threads", isa_name(model.runtime.isa),
                                                               model.runtime.pool.size())},
                             {"peak memory", format_bytes(peak)}}));
}

}  // namespace

Command eval_command() {
  std::vector<OptionSpec> options = scored_text_options();
  options.push_back(model_argument("MODEL"));
  options.push_back(reference_option());
  return {"eval",
          "Measure perplexity, and the distance from a reference model",
          "bitfold eval smol.gguf --reference HuggingFaceTB/SmolLM2-135M-Instruct",
          {{"Options", options}, model_options()},
          run_eval};
}

Command bench_command() {
  return {"bench",
          "Measure prefill and decode speed on random token ids",
          "bitfold bench smol-qint8 --prompt 512 --generate 64",
          {{"Options",
            {model_argument("MODEL"),
             {"--prompt", "N", "Tokens to prefill (default 512, or half the context)"},
             {"--generate", "N", "Tokens to decode after them (default 64)"},
             {"--repeats", "N", "Runs to take the median of (default 3)"},
             draft_option("none")}},
           {sampling_options().title, token_choice_options()},
           model_options()},
          run_bench};
}

}  // namespace bitfold::cli
