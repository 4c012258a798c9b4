#include <fmt/core.h>

#include "api/loaded_model.h"
#include "base/json/json.h"
#include "base/stopwatch.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "cli/chat_input.h"
#include "cli/command.h"
#include "cli/template_variables.h"
#include "engine/conversation.h"

namespace bitfold::cli {
namespace {

std::string json_line(const Conversation::Answer& answer) {
  const char* reason = answer.finish == Finish::EndToken  ? "stop"
                       : answer.finish == Finish::Stopped ? "interrupted"
                                                          : "length";
  const Json json = {{"text", answer.text},
                     {"ids", answer.ids},
                     {"prompt_tokens", answer.prompt_tokens},
                     {"cached_tokens", answer.cached_tokens},
                     {"forgotten_exchanges", answer.forgotten_exchanges},
                     {"finish_reason", reason}};
  return json.dump(-1, ' ', /*ensure_ascii=*/true) + '\n';
}

void take_turn(Conversation& conversation, const std::string& message, bool as_json, Console& console) {
  const auto show = [&](std::string_view piece) {
    if (!as_json) Console::print(printable_lines(piece));
  };
  const Stopwatch stopwatch;
  const Conversation::Answer answer =
      conversation.reply(message, show, [] { return ChatInput::interrupted(); });
  Console::print(as_json ? json_line(answer) : "\n");

  if (const size_t count = answer.forgotten_exchanges; count > 0) {
    console.warn(fmt::format("the context was full, so the model has forgotten the oldest {}",
                             count == 1 ? "exchange" : fmt::format("{} exchanges", count)));
  }
  const char* ending = answer.finish == Finish::Stopped       ? "; interrupted"
                       : answer.finish == Finish::MaxTokens   ? "; cut short by -n"
                       : answer.finish == Finish::ContextFull ? "; cut short by the end of the context"
                                                              : "";
  console.inform(fmt::format("[{} prompt tokens, {} of them cached, and {} new ones in {}{}]",
                             answer.prompt_tokens, answer.cached_tokens, answer.ids.size(),
                             format_duration(stopwatch.seconds()), ending));
}

void run_chat(const Options& options, Console& console) {
  // A wrong call should not wait for a download.
  options.integer("--max-tokens", 1, kMaxTokens);
  with_overrides({}, options);
  const JsonView variables = template_variables(options);

  LoadedModel model(options, console);
  const Tokenizer tokenizer(model.folder());
  // Half the context, so that an answer which never ends cannot push out all that came before it.
  const GenerationSettings settings = with_overrides(own_generation(model.folder(), tokenizer, options),
                                                     options, model.decoder.context() / 2);
  Conversation conversation(
      model.decoder, tokenizer, ChatTemplate(model.folder()),
      {settings, options.text("--system"), variables, special_tokens_in_messages(options)});

  ChatInput input;
  if (input.is_terminal())
    console.inform("Ctrl-C stops an answer, /clear starts afresh, and Ctrl-D or /exit leaves.");
  while (const std::optional<std::string> message = input.next_message()) {
    if (trim(*message) == "/exit") break;
    if (trim(*message) == "/clear") {
      conversation.clear();
      continue;
    }
    try {
      take_turn(conversation, *message, options.has("--json"), console);
    } catch (const Error& error) {
      if (!input.is_terminal()) throw;
      Console(/*quiet=*/false)
          .warn(error.what());  // a person can try again, and should keep the conversation
    }
  }
}

}  // namespace

Command chat_command() {
  return {"chat",
          "Talk with a model, one message a line",
          "bitfold chat smol-qint8 --system 'Answer briefly.'",
          {{"Options",
            {model_argument("MODEL"),
             {"--system", "TEXT", "The system message (default: the template's own, if any)"},
             max_tokens_option("The most tokens in one answer (default: half the context)"),
             variable_option(),
             special_tokens_option()}},
           sampling_options(),
           inference_options()},
          run_chat};
}

}  // namespace bitfold::cli
