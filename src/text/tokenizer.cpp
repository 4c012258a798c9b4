#include "text/tokenizer.h"

#include <algorithm>

#include <fmt/core.h>

#include "bitfold/error.h"
#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/normalizer.h"
#include "text/post_processor.h"
#include "text/pre_tokenizer.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

JsonView read_definition(const fs::path& folder) {
  if (auto definition = JsonView::read_if_present(folder / "tokenizer.json")) return std::move(*definition);
  std::error_code ignored;
  const bool has_older_form =
      fs::exists(folder / "tokenizer.model", ignored) || fs::exists(folder / "vocab.json", ignored);
  throw Error(
      folder.string(), "it has no tokenizer.json",
      has_older_form
          ? "write one with transformers: `AutoTokenizer.from_pretrained(folder).save_pretrained(folder)`"
          : "copy tokenizer.json and tokenizer_config.json into it from the model that it was made from");
}

/// Finds the added tokens that are sought before the normalizer or, as it would spell them, after it.
AddedTokenFinder make_finder(const AddedTokens& added_tokens, const Normalizer* after) {
  std::vector<AddedToken> sought;
  for (const auto& [id, added] : added_tokens.by_id()) {
    if (added.normalized != (after != nullptr)) continue;
    sought.push_back(added);
    if (after != nullptr) sought.back().content = after->apply(added.content);
  }
  return AddedTokenFinder(std::move(sought));
}

}  // namespace

struct Tokenizer::Pipeline {
  Pipeline(const JsonView& definition, const std::optional<JsonView>& config)
      : model(definition.at("model")),
        normalizer(definition.find("normalizer")),
        pre_tokenizer(definition.find("pre_tokenizer")),
        post_processor(PostProcessor::read(definition.find("post_processor"))),
        from_start(definition.find("decoder"), false),
        from_middle(definition.find("decoder"), true),
        added_tokens(definition, config, model.vocabulary()),
        raw_finder(make_finder(added_tokens, nullptr)),
        normalized_finder(make_finder(added_tokens, &normalizer)),
        eos(added_tokens.named(config, "eos_token")) {}

  void append(std::string_view text, std::vector<Token>& tokens) const {
    Bpe::Encoder encoder(model);
    const auto on_added_token = [&](Token token) { tokens.push_back(token); };
    const auto on_word = [&](Piece word) { encoder.append(word.text, tokens); };
    const auto on_normalized = [&](Piece piece) { pre_tokenizer.for_each_word(piece, on_word); };
    const auto on_raw = [&](Piece piece) {
      normalized_finder.split({normalizer.apply(piece.text), piece.starts_text}, on_normalized,
                              on_added_token);
    };
    raw_finder.split({text, true}, on_raw, on_added_token);
  }

  /// Empty for a token that gives no text.
  std::string spelling(Token token) const {
    const auto found = added_tokens.by_id().find(token);
    if (found == added_tokens.by_id().end()) return std::string(model.vocabulary().spelling(token));
    const AddedToken& added = found->second;
    if (added.special) return {};
    return added.normalized ? normalizer.apply(added.content) : added.content;
  }

  Bpe model;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  PostProcessor post_processor;
  Detokenizer from_start;
  Detokenizer from_middle;
  AddedTokens added_tokens;
  AddedTokenFinder raw_finder;
  AddedTokenFinder normalized_finder;
  std::optional<Token> eos;
};

Tokenizer::Tokenizer(const fs::path& folder) {
  const JsonView definition = read_definition(folder);
  pipeline_ = std::make_unique<const Pipeline>(definition,
                                               JsonView::read_if_present(folder / "tokenizer_config.json"));
}

Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<Token> Tokenizer::encode(std::string_view text, Specials specials,
                                     std::string_view origin) const {
  if (const auto offset = find_invalid_utf8(text)) {
    throw Error(origin, fmt::format("it is not valid UTF-8 at byte {}", *offset),
                "convert it, for instance with `iconv -f latin1 -t utf-8`");
  }
  const auto& [before, after] = pipeline_->post_processor;
  std::vector<Token> tokens;
  if (specials == Specials::Add) tokens = before;
  pipeline_->append(text, tokens);
  if (specials == Specials::Add) tokens.insert(tokens.end(), after.begin(), after.end());
  return tokens;
}

std::string Tokenizer::bytes_of(Token token) const {
  const auto& added = pipeline_->added_tokens.by_id();
  if (const auto found = added.find(token); found != added.end()) return found->second.content;
  return pipeline_->from_middle.bytes_of(pipeline_->model.vocabulary().spelling(token));
}

const std::vector<Token>& Tokenizer::prefix() const { return pipeline_->post_processor.prefix; }

std::optional<Token> Tokenizer::eos() const { return pipeline_->eos; }

size_t Tokenizer::vocabulary_size() const {
  const auto& added = pipeline_->added_tokens.by_id();
  size_t size = std::max<size_t>(pipeline_->model.vocabulary().id_limit(),
                                 added.empty() ? 0 : added.rbegin()->first + 1);
  for (const auto* side : {&pipeline_->post_processor.prefix, &pipeline_->post_processor.suffix}) {
    for (const Token token : *side) size = std::max<size_t>(size, token + 1);
  }
  return size;
}

TextStream::TextStream(const Tokenizer& tokenizer, bool continues_text)
    : pipeline_(tokenizer.pipeline_.get()),
      detokenizer_(continues_text ? pipeline_->from_middle : pipeline_->from_start) {}

std::string TextStream::push(Token token) {
  const std::string spelling = pipeline_->spelling(token);
  return spelling.empty() ? "" : detokenizer_.push(spelling);
}

std::string TextStream::finish() { return detokenizer_.finish(); }

}  // namespace bitfold
