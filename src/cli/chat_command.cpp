#include <fmt/core.h>

#include "api/loaded_model.h"
#include "api/reply_options.h"
#include "base/json/json.h"
#include "base/stopwatch.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "cli/chat_input.h"
#include "cli/command.h"
#include "engine/chat/conversation.h"

namespace bitfold::cli {
namespace {

std::string json_line(const Conversation::Answer& answer) {
  const char* reason = answer.finish == Finish::EndToken
                           ? (answer.reply.calls.empty() ? "stop" : "tool_calls")
                       : answer.finish == Finish::Stopped ? "interrupted"
                                                          : "length";
  const Json json = {{"text", answer.reply.content},
                     {"reasoning", answer.reply.reasoning},
                     {"tool_calls", answer.reply.message().value("tool_calls", Json::array())},
                     {"ids", answer.ids},
                     {"prompt_tokens", answer.prompt_tokens},
                     {"cached_tokens", answer.cached_tokens},
                     {"forgotten_exchanges", answer.forgotten_exchanges},
                     {"finish_reason", reason}};
  return json.dump(-1, ' ', /*ensure_ascii=*/true) + '\n';
}

void take_turn(Conversation& conversation, const std::vector<std::string>& texts, bool as_json,
               Console& console) {
  bool is_thinking = false;
  const auto show = [&](const Reply& piece) {
    if (as_json) return;
    console.muse(piece.reasoning);
    is_thinking |= !piece.reasoning.empty();
    if (piece.content.empty() && piece.calls.empty()) return;
    if (std::exchange(is_thinking, false)) console.muse("\n\n");
    Console::print(printable_lines(piece.content));
    for (const ToolCall& call : piece.calls)
      Console::print(printable_lines(fmt::format("[call {} {}]", call.name, call.arguments)));
  };
  const Stopwatch stopwatch;
  const Conversation::Answer answer =
      conversation.reply(texts, show, [] { return ChatInput::interrupted(); });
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
  if (!answer.reply.calls.empty()) console.inform("[give the result of each call, one a line]");
}

void run_chat(const Options& options, Console& console) {
  // A wrong call should not wait for a download.
  options.integer("--max-tokens", 1, kMaxTokens);
  with_overrides({}, options);
  const ReplyRules rules = reply_rules(options);

  LoadedModel model(options, console);
  const Tokenizer tokenizer(model.folder());
  Engine engine = model.make_engine(tokenizer);
  // Half the context, so that an answer which never ends cannot push out all that came before it.
  const GenerationSettings settings =
      with_overrides(own_generation(model.folder(), tokenizer, options), options, engine.context() / 2);
  const Assistant assistant(ChatTemplate(model.folder()), tokenizer);
  Conversation conversation(engine, assistant, {settings, options.text("--system"), rules});

  ChatInput input;
  if (input.is_terminal())
    console.inform("Ctrl-C stops an answer, /clear starts afresh, and Ctrl-D or /exit leaves.");
  std::vector<std::string> texts;
  while (const std::optional<std::string> message = input.next_message()) {
    if (trim(*message) == "/exit") break;
    if (trim(*message) == "/clear") {
      conversation.clear();
      texts.clear();
      continue;
    }
    texts.push_back(*message);
    if (texts.size() < conversation.open_calls().size()) continue;
    try {
      take_turn(conversation, std::exchange(texts, {}), options.has("--json"), console);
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
             max_tokens_option("The most tokens in one answer (default: half the context)")}},
           reply_options(),
           sampling_options(),
           engine_options(),
           model_options()},
          run_chat};
}

}  // namespace bitfold::cli
