#include "base/json.h"
#include "base/pasted_json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "checkpoint/checkpoint.h"
#include "cli/command.h"
#include "cli/template_variables.h"
#include "jobs/locate.h"
#include "text/chat_template.h"

namespace bitfold::cli {
namespace {

std::string render_messages(const Options& options, const fs::path& folder) {
  const JsonView file = read_pasted_json(*options.text("--messages"));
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
             {"--keep-crlf", "", "Do not read Windows line ends as plain ones"}}}},
          run_tokenize};
}

}  // namespace bitfold::cli
