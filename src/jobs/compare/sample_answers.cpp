#include "jobs/compare/sample_answers.h"

#include "base/json/json.h"
#include "containers/problems.h"
#include "engine/generate.h"
#include "text/chat_template.h"

namespace bitfold {
namespace {

constexpr size_t kAnswerTokens = 48;

std::string answer(const char* question, Decoder& model, const Tokenizer& tokenizer) {
  const Json messages = Json::array({{{"role", "user"}, {"content", question}}});
  const std::vector<Token> prompt =
      ChatTemplate::is_in(tokenizer.folder())
          ? ChatTemplate(tokenizer.folder()).encode(tokenizer, JsonView::parse(messages.dump(), "a question"))
          : tokenizer.encode(question, Tokenizer::Specials::Add);
  GenerationSettings settings = plain_generation(tokenizer.folder(), &tokenizer);
  settings.max_tokens = kAnswerTokens;
  TextStream stream(tokenizer, /*continues_text=*/true);
  std::string text;
  generate(model, prompt, settings, [&](Token token) { text += stream.push(token); });
  return text + stream.finish();
}

}  // namespace

std::vector<std::string> sample_answers(Decoder& model, const fs::path& folder) {
  std::vector<std::string> answers;
  if (!model.has_head()) return answers;
  // A short context, or a template that fails, is no reason to lose a row's figures.
  Problems().check([&] {
    const Tokenizer tokenizer(folder);
    for (const char* question : kSampleQuestions) answers.push_back(answer(question, model, tokenizer));
  });
  return answers;
}

}  // namespace bitfold
