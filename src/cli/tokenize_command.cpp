#include "api/reply_options.h"
#include "base/json/json.h"
#include "base/json/pasted_json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "cli/command.h"
#include "containers/checkpoint.h"
#include "jobs/locate.h"
#include "text/chat_template.h"

namespace bitfold::cli {
namespace {

Json tokenize_messages(const Options& options, const fs::path& folder, const Tokenizer& tokenizer) {
  const JsonView file = read_pasted_json(*options.text("--messages"));
  const ChatTemplate chat_template(folder);
  const JsonView messages = file.is_object() ? file.at("messages") : file;
  const JsonView variables =
      file.is_object() ? template_variables(options, file) : template_variables(options);
  const auto spelled =
      options.has("--as-served") ? SpecialTokensInMessages::AsText : SpecialTokensInMessages::AsTokens;
  return {{"ids", chat_template.encode(tokenizer, messages, variables, spelled)},
          {"text", chat_template.render(messages, variables)}};
}

Json tokenize_file(const Options& options, const Tokenizer& tokenizer) {
  const std::string file = *options.text("--file");
  const LineEnds line_ends = options.has("--keep-crlf") ? LineEnds::AsStored : LineEnds::Plain;
  return {{"ids", tokenizer.encode(read_text(file, line_ends), Tokenizer::Specials::Add, file)}};
}

void run_tokenize(const Options& options, Console& console) {
  const bool is_chat = options.has("--messages");
  if (is_chat == options.has("--file")) {
    throw UsageError("tokenize", "it needs exactly one input", "give --file or --messages");
  }
  for (const char* name : {"--var", "--as-served"}) {
    if (is_chat || !options.has(name)) continue;
    throw UsageError(name, "--file goes through no chat template", "leave it out, or give --messages");
  }
  const fs::path folder = model_folder(locate_model(*options.text("MODEL"), Need::SideFiles, console));
  const Tokenizer tokenizer(folder);
  const Json json =
      is_chat ? tokenize_messages(options, folder, tokenizer) : tokenize_file(options, tokenizer);
  std::vector<std::string> numbers;
  for (const Json& id : json.at("ids")) numbers.push_back(std::to_string(id.get<Token>()));
  print_result(options, json, join(numbers, ",") + '\n');
}

}  // namespace

Command tokenize_command() {
  return {"tokenize",
          "Print the token ids of a text or a conversation, special tokens included",
          "bitfold tokenize smol-qint8 --file README.md",
          {{"Options",
            {model_argument("MODEL"),
             {"--file", "FILE", "The text"},
             {"--messages", "FILE", "A conversation in JSON, to put through the chat template"},
             variable_option(),
             {"--as-served", "", "Keep special tokens that the messages spell as text, as chat and serve do"},
             {"--keep-crlf", "", "Do not read CRLF and CR as line feeds"}}}},
          run_tokenize};
}

}  // namespace bitfold::cli
