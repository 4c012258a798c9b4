// `run` and `forward`: a model's output, as text or as numbers.

#include <fmt/core.h>

#include "api/loaded_model.h"
#include "api/reply_options.h"
#include "api/requests.h"
#include "base/json/json.h"
#include "base/os/terminal.h"
#include "base/strings.h"
#include "base/table.h"
#include "bitfold/error.h"
#include "cli/command.h"
#include "containers/checkpoint.h"
#include "engine/generate.h"
#include "jobs/forward.h"
#include "jobs/output/output_file.h"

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
  with_overrides({}, options);  // a wrong call should not wait for a download
  const std::optional<JsonView> schema = json_schema(options);
  LoadedModel model(options, console);
  const Tokenizer tokenizer(model.folder());
  GenerationSettings settings = with_overrides(own_generation(model.folder(), tokenizer, options), options);
  if (schema) settings.grammar = GrammarCompiler(tokenizer).compile_schema(*schema);
  Engine engine = model.make_engine(tokenizer);

  const std::vector<Token> prompt =
      tokenizer.encode(*options.text("--prompt"), Tokenizer::Specials::Add, "the prompt");
  TextStream stream(tokenizer, /*continues_text=*/true);
  std::vector<Token> ids;
  std::string text;
  const bool to_terminal = is_terminal(stdout);
  const auto show = [&](const std::string& piece) {
    text += piece;
    if (!options.has("--json")) Console::print(to_terminal ? printable_lines(piece) : piece);
  };
  const Stopwatch stopwatch;
  const Finish finish = generate(engine, prompt, settings, [&](Token token) {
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
    console.warn(fmt::format("stopped because the context of {} tokens is full", engine.context()));
  } else if (finish == Finish::MaxTokens && schema) {
    console.warn("the JSON was cut short; allow more tokens with -n");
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
  const Destination destination(*options.text("--output"), options.has("--force"));
  LoadedModel model(options, console);
  if (const auto prompt = options.text("--prompt")) {
    tokens = Tokenizer(model.folder()).encode(*prompt, Tokenizer::Specials::Add, "the prompt");
  }
  if (tokens.empty()) options.fail("--prompt", "it has no tokens", "give some text");

  OutputFile file(destination, Checkpoint(model.path), {}, is_saved_forward);
  file.begin();
  const TensorSpec output = save_forward(model.decoder, tokens, file.draft());
  file.commit();
  print_result(options, {{"tensor", output.name}, {"shape", output.shape}},
               format_table({{"wrote", fmt::format("{} {} to {}", output.name, format_shape(output.shape),
                                                   destination.name())}}));
}

}  // namespace

Command run_command() {
  return {"run",
          "Continue a prompt",
          "bitfold run smol-qint8 -p 'The capital of France is' -n 20",
          {{"Options", {model_argument("MODEL"), prompt_option(true), max_tokens_option(), schema_option()}},
           sampling_options(),
           engine_options(),
           model_options()},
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
              .short_name = 'o'},
             {"--force", "", "Replace FILE even if it is not an earlier output"}}},
           model_options()},
          run_forward};
}

}  // namespace bitfold::cli
