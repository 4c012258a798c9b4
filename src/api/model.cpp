#include "bitfold/model.h"

#include <mutex>

#include <fmt/core.h>

#include "api/flags.h"
#include "api/loaded_model.h"
#include "base/arithmetic.h"
#include "bitfold/error.h"
#include "engine/generate.h"
#include "jobs/forward.h"
#include "text/chat_template.h"

namespace bitfold {

struct Model::State : LoadedModel {
  using LoadedModel::LoadedModel;

  /// Read on first use, since a model with no tokenizer still runs on ids.
  const Tokenizer& tokenizer() {
    const std::scoped_lock lock(reading_);
    if (!tokenizer_) tokenizer_.emplace(folder());
    return *tokenizer_;
  }

  /// Held while the decoder runs.
  std::mutex running;

 private:
  std::mutex reading_;
  std::optional<Tokenizer> tokenizer_;
};

struct Generation::State {
  State(std::shared_ptr<Model::State> owner, std::span<const Token> prompt, GenerationSettings settings)
      : model(std::move(owner)),
        slot(model->decoder),
        generator(slot, prompt, std::move(settings)),
        text(model->tokenizer(), /*continues_text=*/true),
        prompt_batches(ceil_div(prompt.size(), model->decoder.batch_tokens())) {}

  std::shared_ptr<Model::State> model;
  Slot slot;
  Generator generator;
  TextStream text;
  size_t prompt_batches;
  std::vector<Token> tokens;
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
    return false;
  };
  const std::scoped_lock lock(state.model->running);
  while (!state.generator.finish()) {
    const std::optional<Token> token = state.generator.next(report);
    if (token) state.tokens.push_back(*token);
    std::string piece = token ? state.text.push(*token) : "";
    if (state.generator.finish()) piece += state.text.finish();
    if (!piece.empty()) return piece;
  }
  return std::nullopt;
}

const std::vector<Token>& Generation::tokens() const { return state_->tokens; }

Model::Model(const std::string& name, const Flags& flags, Reporter& reporter) {
  Options options = checked_options(flags, {inference_options()});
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
  const Options options = checked_options(flags, {{"", {max_tokens_option()}}, sampling_options()});
  GenerationSettings settings =
      with_overrides(own_generation(state_->folder(), state_->tokenizer(), options), options);
  return Generation(std::make_unique<Generation::State>(state_, prompt, std::move(settings)));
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
