#include "engine/chat/conversation.h"

#include <random>

#include "jobs/stored_weights.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

constexpr std::string_view kTemplate =
    "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
    "{{ 'a:' if add_generation_prompt }}";

JsonView json(std::string_view text) { return JsonView::parse(text, "messages.json"); }

fs::path write_chat_model(const fs::path& folder) {
  write_tiny_model(folder);
  write_text(folder / "chat_template.jinja", kTemplate);
  write_text(folder / "tokenizer_config.json", R"({"bos_token": {"content": "<s>"}, "eos_token": "</s>"})");
  return folder;
}

class Chat : public testing::Test {
 protected:
  /// The answers are ASCII, so each token comes back from the history as itself.
  static GenerationSettings settings(size_t max_tokens) {
    return {.max_tokens = max_tokens, .vocabulary_size = 128};
  }

  Conversation start(size_t max_tokens) { return {engine, assistant, {settings(max_tokens), "S"}}; }

  static Conversation::Answer ask(Conversation& conversation, const std::string& message,
                                  size_t patience = SIZE_MAX) {
    std::string shown;
    const auto answer = conversation.reply(
        {message}, [&](const Reply& piece) { shown += piece.content; },
        [&] { return shown.size() >= patience; });
    EXPECT_EQ(shown, answer.reply.content);
    return answer;
  }

  std::vector<Token> continuation(const std::vector<Token>& prompt, size_t count) {
    std::vector<Token> ids;
    generate(decoder, prompt, settings(count), [&](Token token) { ids.push_back(token); });
    return ids;
  }

  std::vector<Token> encode(const std::string& text) const {
    return tokenizer.encode(text, Tokenizer::Specials::Add);
  }

  TempFolder folder;
  fs::path model = write_chat_model(folder / "model");
  Runtime runtime{{.exact = true}};
  Decoder decoder{StoredWeights(model, runtime)};
  Tokenizer tokenizer{model};
  Assistant assistant{ChatTemplate(model), tokenizer};
  Engine engine{decoder, {.vocabulary_size = 128, .kept_texts = 2}};
};

TEST_F(Chat, TheTemplateWritesTheOnlyBos) {
  EXPECT_EQ(ChatTemplate(model).encode(tokenizer, json(R"([{"role": "user", "content": "hi"}])")),
            encode("u:hi;a:"));
}

TEST_F(Chat, TheTemplateTakesTextPartsAndVariables) {
  const JsonView parts = json(
      R"([{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}])");
  EXPECT_EQ(ChatTemplate(model).render(parts, json(R"({"add_generation_prompt": false, "bos_token": "^"})")),
            "^u:a\nb;");
}

TEST_F(Chat, TheTemplateRefusesWhatIsNoConversation) {
  const auto render = [&](const char* text) {
    return [this, text] { ChatTemplate(model).render(json(text)); };
  };
  EXPECT_THAT(render("[]"), fails_with("messages.json", "not a list of messages"));
  EXPECT_THAT(render(R"([{"content": "a"}])"), fails_with("[0]", "with a role"));
  EXPECT_THAT(render(R"([{"role": "user", "content": [{"type": "image_url"}]}])"),
              fails_with("[0].content[0]", "not a text part"));
}

TEST_F(Chat, AMissingTemplateIsExplained) {
  EXPECT_TRUE(ChatTemplate::is_in(model));
  write_text(model / "chat_template.jinja", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT([&] { ChatTemplate{model}; }, fails_with("Git LFS pointer"));
  fs::remove(model / "chat_template.jinja");
  EXPECT_FALSE(ChatTemplate::is_in(model));
  EXPECT_THAT([&] { ChatTemplate{model}; }, fails_with("no chat template", "chat_template.jinja"));
}

TEST_F(Chat, ALongPromptCanBeStoppedBetweenBatches) {
  const std::vector<Token> prompt = random_tokens(600);
  Generator stopped(engine, prompt, settings(4));
  EXPECT_EQ(stopped.next([&] { return engine.counts().steps > 0; }), std::nullopt);
  EXPECT_EQ(stopped.finish(), Finish::Stopped);
  Generator again(engine, prompt, settings(4));
  again.next([] { return false; });
  EXPECT_EQ(again.cached_tokens(), Decoder::kBatchTokens);
}

TEST_F(Chat, ATurnRunsOnlyWhatIsNew) {
  Conversation conversation = start(5);
  const auto first = ask(conversation, "one");
  const auto second = ask(conversation, "two");
  EXPECT_EQ(second.cached_tokens, first.prompt_tokens + 4);
  EXPECT_EQ(second.ids, continuation(encode("s:S;u:one;a:" + first.reply.content + ";u:two;a:"), 5));
  conversation.clear();
  EXPECT_EQ(ask(conversation, "one").ids, first.ids);
}

TEST_F(Chat, AStoppedAnswerIsKeptAsFarAsItGot) {
  Conversation conversation = start(9);
  EXPECT_EQ(ask(conversation, "never begun", 0).finish, Finish::Stopped);
  const auto stopped = ask(conversation, "one", 3);
  EXPECT_EQ(stopped.finish, Finish::Stopped);
  EXPECT_EQ(stopped.ids.size(), 3U);
  EXPECT_EQ(ask(conversation, "two").ids,
            continuation(encode("s:S;u:one;a:" + stopped.reply.content + ";u:two;a:"), 9));
}

TEST_F(Chat, AFullContextCostsTheOldestExchanges) {
  Conversation conversation = start(4);
  const auto message = [](char letter) { return std::string(100, letter); };
  std::string kept;
  for (char letter = 'a'; letter <= 'f'; ++letter) {
    const auto answer = ask(conversation, message(letter));
    EXPECT_EQ(answer.forgotten_exchanges, 0U);
    if (letter >= 'e') kept += "u:" + message(letter) + ";a:" + answer.reply.content + ";";
  }
  EXPECT_THAT([&] { ask(conversation, std::string(700, 'x')); }, fails_with("context holds 700"));
  const auto answer = ask(conversation, message('g'));
  EXPECT_EQ(answer.forgotten_exchanges, 4U);
  EXPECT_EQ(answer.ids, continuation(encode("s:S;" + kept + "u:" + message('g') + ";a:"), 4));
  EXPECT_EQ(ask(conversation, std::string(400, 'h')).forgotten_exchanges, 2U);
}

}  // namespace
}  // namespace bitfold::test
