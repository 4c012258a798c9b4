// The commands that run a model or its tokenizer.
#include <algorithm>

#include <fmt/core.h>
#include <unistd.h>

#include "api/loaded_model.h"
#include "api/reports.h"
#include "api/requests.h"
#include "base/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "checkpoint/checkpoint.h"
#include "cli/command.h"
#include "cli/table.h"
#include "cli/template_variables.h"
#include "jobs/benchmark.h"
#include "jobs/evaluate.h"
#include "jobs/forward.h"
#include "jobs/generate.h"
#include "jobs/locate.h"
#include "kernels/device_backend.h"
#include "text/chat_template.h"

namespace bitfold::cli {
namespace {

OptionSpec prompt_option(bool required) {
  return {.name = "--prompt",
          .value = "TEXT",
          .help = "The text, taken as it is: no chat template",
          .required = required,
          .short_name = 'p'};
}

void run_generate(const Options& options, Console& console) {
  const size_t limit = max_tokens(options);
  with_overrides({}, options);  // a wrong call should not wait for a download
  LoadedModel model(options, console);
  const Tokenizer tokenizer(model.folder());
  GenerationSettings settings = default_generation(model.folder(), &tokenizer);
  settings.sampling = with_overrides(settings.sampling, options);
  settings.max_tokens = limit;

  const std::vector<Token> prompt =
      tokenizer.encode(*options.text("--prompt"), Tokenizer::Specials::Add, "the prompt");
  TextStream stream(tokenizer, /*continues_text=*/true);
  std::vector<Token> ids;
  std::string text;
  const bool to_terminal = isatty(STDOUT_FILENO) != 0;
  const auto show = [&](const std::string& piece) {
    text += piece;
    if (!options.has("--json")) Console::print(to_terminal ? printable_lines(piece) : piece);
  };
  const Stopwatch stopwatch;
  const Finish finish = generate(model.decoder, prompt, settings, [&](Token token) {
    ids.push_back(token);
    show(stream.push(token));
  });
  show(stream.finish());

  print_result(options,
               {{"text", text},
                {"ids", ids},
                {"prompt_tokens", prompt.size()},
                {"finish_reason", finish == Finish::EndToken ? "stop" : "length"}},
               "\n");
  if (finish == Finish::ContextFull) {
    console.warn(fmt::format("stopped because the context of {} tokens is full", model.decoder.context()));
  }
  console.inform(fmt::format("[{} prompt tokens and {} new ones in {}]", prompt.size(), ids.size(),
                             format_duration(stopwatch.seconds())));
}

std::vector<Token> parse_tokens(const Options& options) {
  const std::string list = *options.text("--tokens");
  std::vector<Token> tokens;
  for (const std::string_view item : split(list, ',')) {
    const std::optional<int64_t> id = parse_integer(trim(item));
    if (!id) {
      options.fail("--tokens", fmt::format("'{}' is not a token id", item),
                   "separate whole numbers with commas");
    }
    if (*id != static_cast<Token>(*id)) {
      throw Error("--tokens", fmt::format("token id {} is out of range", *id),
                  "use ids from the model's tokenizer");
    }
    tokens.push_back(static_cast<Token>(*id));
  }
  return tokens;
}

void run_forward(const Options& options, Console& console) {
  if (options.has("--tokens") == options.has("--prompt")) {
    throw UsageError("forward", "it needs exactly one input", "give --tokens or -p");
  }
  std::vector<Token> tokens = options.has("--tokens") ? parse_tokens(options) : std::vector<Token>{};
  LoadedModel model(options, console);
  if (const auto prompt = options.text("--prompt")) {
    tokens = Tokenizer(model.folder()).encode(*prompt, Tokenizer::Specials::Add, "the prompt");
  }
  if (tokens.empty()) options.fail("--prompt", "it has no tokens", "give some text");

  const fs::path path = *options.text("--output");
  const auto is_output = [&](const fs::path& file) { return fs::exists(path) && fs::equivalent(file, path); };
  if (std::ranges::any_of(Checkpoint(model.path).weight_files(), is_output)) {
    throw Error(path.string(), "it holds the model's own weights", "choose another name");
  }
  const TensorSpec output = save_forward(model.decoder, tokens, path);
  print_result(options, {{"tensor", output.name}, {"shape", output.shape}},
               format_table({{"wrote", fmt::format("{} {} to {}", output.name, format_shape(output.shape),
                                                   path.string())}}));
}

std::string render_messages(const Options& options, const fs::path& folder) {
  const JsonView file = JsonView::read(*options.text("--messages"));
  const ChatTemplate chat_template(folder);
  if (!file.is_object()) return chat_template.render(file, template_variables(options));
  return chat_template.render(file.at("messages"), template_variables(options, file));
}

void run_tokenize(const Options& options, Console& console) {
  const bool is_chat = options.has("--messages");
  if (is_chat == options.has("--file")) {
    throw UsageError("tokenize", "it needs exactly one input", "give --file or --messages");
  }
  if (!is_chat && options.has("--var")) {
    throw UsageError("--var", "--file goes through no chat template", "leave it out, or give --messages");
  }
  const std::string file = *options.text(is_chat ? "--messages" : "--file");
  const fs::path folder = model_folder(locate_model(*options.text("MODEL"), Need::SideFiles, console));
  const Tokenizer tokenizer(folder);
  const LineEnds line_ends = options.has("--keep-crlf") ? LineEnds::AsStored : LineEnds::Plain;
  const std::string text = is_chat ? render_messages(options, folder) : read_text(file, line_ends);
  const std::vector<Token> ids =
      tokenizer.encode(text, is_chat ? Tokenizer::Specials::Omit : Tokenizer::Specials::Add, file);
  std::vector<std::string> numbers;
  numbers.reserve(ids.size());
  for (const Token id : ids) numbers.push_back(std::to_string(id));
  Json json = {{"ids", ids}};
  if (is_chat) json["text"] = text;
  print_result(options, json, join(numbers, ",") + '\n');
}

void run_eval(const Options& options, Console& console) {
  const ScoredText text = scored_text(options);
  LoadedModel model(options, console);
  const size_t context = text.context_for(model.decoder);
  const Evaluation result = model.evaluate(text, options.text("--reference"), console);

  std::vector<TableRow> rows = {
      {"tokens scored", fmt::format("{}, in windows of {}", format_count(result.tokens), context)},
      {"perplexity", fmt::format("{:.4f}", result.perplexity)}};
  if (const auto& comparison = result.comparison) {
    const double change = 100 * (result.perplexity / comparison->reference_perplexity - 1);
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
  LoadedModel model(options, console);
  BenchmarkRequest request = usual_benchmark(model.decoder, model.folder());
  request.prompt_tokens = prompt.value_or(request.prompt_tokens);
  request.generated_tokens = generated.value_or(request.generated_tokens);
  request.repeats = repeats.value_or(request.repeats);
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

Command run_command() {
  return {"run",
          "Continue a prompt",
          "bitfold run smol-qint8 -p 'The capital of France is' -n 20",
          {{"Options", {model_argument("MODEL"), prompt_option(true), max_tokens_option()}},
           sampling_options(),
           inference_options()},
          run_generate};
}

Command forward_command() {
  return {"forward",
          "Save logits, or the hidden states of a model with no head",
          "bitfold forward smol-qint8 --tokens 1,2,3 -o logits.safetensors",
          {{"Options",
            {model_argument("MODEL"),
             {"--tokens", "1,2,3", "Token ids"},
             prompt_option(false),
             {.name = "--output",
              .value = "FILE",
              .help = "The safetensors file to write",
              .required = true,
              .short_name = 'o'}}},
           inference_options()},
          run_forward};
}

Command tokenize_command() {
  return {"tokenize",
          "Print the token ids of a text or a conversation, special tokens included",
          "bitfold tokenize smol-qint8 --file README.md",
          {{"Options",
            {model_argument("MODEL"),
             {"--file", "FILE", "The text"},
             {"--messages", "FILE", "A conversation in JSON, to put through the chat template"},
             variable_option(),
             {"--keep-crlf", "", "Do not read Windows line ends as plain ones"}}}},
          run_tokenize};
}

Command eval_command() {
  std::vector<OptionSpec> options = scored_text_options();
  options.push_back(model_argument("MODEL"));
  options.push_back(reference_option());
  return {"eval",
          "Measure perplexity, and the distance from a reference model",
          "bitfold eval smol-qint8 --text LICENSE --reference HuggingFaceTB/SmolLM2-135M-Instruct",
          {{"Options", options}, inference_options()},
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
             {"--repeats", "N", "Runs to take the median of (default 3)"}}},
           inference_options()},
          run_bench};
}

}  // namespace bitfold::cli
