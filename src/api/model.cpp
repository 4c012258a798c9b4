#include "bitfold/model.h"

#include <mutex>

#include <fmt/core.h>

#include "api/flags.h"
#include "api/loaded_model.h"
#include "api/reply_options.h"
#include "base/arithmetic.h"
#include "base/json/json.h"
#include "bitfold/error.h"
#include "engine/generate.h"
#include "jobs/forward.h"

namespace bitfold {

struct Model::State : LoadedModel {
  using LoadedModel::LoadedModel;

  /// What needs a tokenizer.
  struct Writer {
    explicit Writer(LoadedModel& model) : tokenizer(model.folder()), engine(model.make_engine(tokenizer)) {}

    Tokenizer tokenizer;
    Engine engine;
    GrammarCompiler grammars{tokenizer};
  };

  /// These are made on first use, since a model with no tokenizer or no template still runs on ids.
  Writer& writer() {
    const std::scoped_lock lock(reading_);
    if (!writer_) writer_.emplace(*this);
    return *writer_;
  }
  const Tokenizer& tokenizer() { return writer().tokenizer; }
  const Assistant& assistant() {
    const Tokenizer& own = tokenizer();
    const std::scoped_lock lock(reading_);
    if (!assistant_) assistant_.emplace(ChatTemplate(folder()), own);
    return *assistant_;
  }

  /// Held while the decoder runs.
  std::mutex running;

 private:
  std::mutex reading_;
  std::optional<Writer> writer_;
  std::optional<Assistant> assistant_;
};

struct Generation::State {
  State(std::shared_ptr<Model::State> owner, const ChatPrompt& prompt, const Options& options)
      : model(std::move(owner)),
        generator(model->writer().engine, prompt.tokens, settings_for(*model, prompt, options)),
        parser(model->tokenizer(), prompt.parsing),
        prompt_batches(ceil_div(prompt.tokens.size(), model->decoder.batch_tokens())) {}

  static GenerationSettings settings_for(Model::State& model, const ChatPrompt& prompt,
                                         const Options& options) {
    GenerationSettings settings =
        with_overrides(own_generation(model.folder(), model.tokenizer(), options), options);
    settings.grammar = prompt.grammar;
    return settings;
  }

  std::shared_ptr<Model::State> model;
  Generator generator;
  ReplyParser parser;
  size_t prompt_batches;
  std::vector<Token> tokens;
  Reply reply;
};

Generation::Generation(std::unique_ptr<State> state) : state_(std::move(state)) {}
Generation::Generation(Generation&&) noexcept = default;
Generation& Generation::operator=(Generation&&) noexcept = default;
Generation::~Generation() = default;

std::optional<std::string> Generation::next(Reporter& reporter) {
  State& state = *state_;
  Progress progress(reporter, "generating", state.tokens.empty() ? state.prompt_batches : 1);
  const auto report = [&] {
    progress.advance();
    return state.parser.is_over();
  };
  const std::scoped_lock lock(state.model->running);
  while (!state.generator.finish()) {
    const std::optional<Token> token = state.generator.next(report);
    if (token) state.tokens.push_back(*token);
    Reply piece = token ? state.parser.push(*token) : Reply{};
    if (state.generator.finish()) piece.append(state.parser.finish());
    state.reply.append(piece);
    if (state.parser.is_constrained() && !state.parser.is_over() &&
        state.generator.finish().value_or(Finish::EndToken) != Finish::EndToken)
      reporter.warn("the answer was cut short of its schema; allow more tokens");
    if (!piece.content.empty()) return std::move(piece.content);
  }
  return std::nullopt;
}

const std::vector<Token>& Generation::tokens() const { return state_->tokens; }
size_t Generation::cached_tokens() const { return state_->generator.cached_tokens(); }
std::string Generation::message() const { return state_->reply.message().dump(); }

Model::Model(const std::string& name, const Flags& flags, Reporter& reporter) {
  Options options = checked_options(flags, {model_options(), engine_options()});
  options.add("MODEL", name);
  state_ = std::make_shared<State>(options, reporter);
}

size_t Model::context() const { return state_->decoder.context(); }
size_t Model::output_width() const { return bitfold::output_width(state_->decoder); }

std::vector<Token> Model::encode(std::string_view text) const {
  return state_->tokenizer().encode(text, Tokenizer::Specials::Add);
}

std::vector<Token> Model::encode_chat(std::string_view json, const Flags& flags) const {
  const Options options = checked_options(flags, {{"", {special_tokens_option()}}});
  return ChatTemplate(state_->folder())
      .encode(state_->tokenizer(), JsonView::parse(json, "the messages"), {},
              special_tokens_in_messages(options));
}

std::string Model::decode(std::span<const Token> tokens) const {
  const Tokenizer& tokenizer = state_->tokenizer();
  TextStream stream(tokenizer, /*continues_text=*/false);
  std::string text;
  for (const Token token : tokens) {
    if (static_cast<size_t>(token) >= tokenizer.vocabulary_size()) {
      throw Error(state_->path.string(), fmt::format("token id {} is out of range", token),
                  "use ids from the model's tokenizer");
    }
    text += stream.push(token);
  }
  return text + stream.finish();
}

Generation Model::generate(std::span<const Token> prompt, const Flags& flags) const {
  const Options options =
      checked_options(flags, {{"", {max_tokens_option(), schema_option()}}, sampling_options()});
  const std::optional<JsonView> schema = json_schema(options);
  const ChatPrompt plain{{prompt.begin(), prompt.end()},
                         schema ? state_->writer().grammars.compile_schema(*schema) : nullptr,
                         {.continues_text = true, .is_constrained = schema.has_value()}};
  return Generation(std::make_unique<Generation::State>(state_, plain, options));
}

Generation Model::chat(std::string_view json, const Flags& flags) const {
  const Options options =
      checked_options(flags, {{"", {max_tokens_option()}}, reply_options(), sampling_options()});
  const ChatPrompt prompt =
      state_->assistant().prompt(JsonView::parse(json, "the messages"), reply_rules(options));
  return Generation(std::make_unique<Generation::State>(state_, prompt, options));
}

std::vector<float> Model::forward(std::span<const Token> tokens, Reporter& reporter) const {
  state_->decoder.require_context(tokens.size(), "the text");
  std::vector<float> outputs;
  outputs.reserve(tokens.size() * output_width());
  const std::scoped_lock lock(state_->running);
  Progress progress(reporter, "running", tokens.size());
  for_each_output(state_->decoder, tokens, [&](size_t /*first*/, ConstFloats rows) {
    for (size_t i = 0; i < rows.rows; ++i)
      outputs.insert(outputs.end(), rows.row(i).begin(), rows.row(i).end());
    progress.advance(rows.rows);
  });
  return outputs;
}

}  // namespace bitfold
