#include "text/tokenizer.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "text/added_tokens.h"
#include "text/normalizer.h"
#include "text/post_processor.h"
#include "text/pre_tokenizer.h"
#include "text/unicode.h"
#include "text/word_model.h"

namespace bitfold {
namespace {

PostProcessor make_post_processor(const TokenizerDefinition& definition, const AddedTokens& added_tokens) {
  const auto token_of = [&](std::string_view role) {
    const std::optional<Token> token = added_tokens.id_of(definition.config.named(role));
    return token ? std::vector{*token} : std::vector<Token>();
  };
  switch (definition.implementation.frame) {
    case TokenizerClass::Frame::Nothing:
      return {};
    case TokenizerClass::Frame::Bos:
      return {token_of("bos_token"), {}};
    case TokenizerClass::Frame::ClsAndSep:
      return {token_of("cls_token"), token_of("sep_token")};
    case TokenizerClass::Frame::BosAndEos:
      return {token_of("bos_token"), token_of("eos_token")};
    default:
      return PostProcessor::read(definition.file.find("post_processor"));
  }
}

/// What makes Code Llama's class rearrange a text around the gap that it marks.
std::string infill_mark(const TokenizerDefinition& definition) {
  const AddedToken* mark = definition.config.named("fill_token");
  return mark != nullptr && definition.implementation.name == "CodeLlamaTokenizer" ? mark->content : "";
}

/// Finds the added tokens that are sought before the normalizer or, as it would spell them, after it.
AddedTokenFinder make_finder(const AddedTokens& added_tokens, const Normalizer* after,
                             const TokenizerConfig& config) {
  std::vector<AddedToken> sought;
  for (const auto& [id, added] : added_tokens.by_id()) {
    if (added.normalized != (after != nullptr)) continue;
    sought.push_back(added);
    if (after != nullptr) sought.back().content = after->apply(added.content);
  }
  return AddedTokenFinder(std::move(sought), config.settings.boolean_or("split_special_tokens", false));
}

/// Finds the special tokens that are sought after the normalizer, as they are spelled before it.
AddedTokenFinder make_unnormalized_finder(const AddedTokens& added_tokens) {
  std::vector<AddedToken> sought;
  for (const auto& [id, added] : added_tokens.by_id()) {
    if (added.normalized && added.reserved)
      sought.push_back({.content = added.content, .token = id, .reserved = true});
  }
  return AddedTokenFinder(std::move(sought));
}

void require_utf8(std::string_view text, std::string_view origin) {
  if (const auto offset = find_invalid_utf8(text)) {
    throw Error(origin, fmt::format("it is not valid UTF-8 at byte {}", *offset),
                "convert it, for instance with `iconv -f latin1 -t utf-8`");
  }
}

}  // namespace

struct Tokenizer::Pipeline {
  explicit Pipeline(const TokenizerDefinition& definition)
      : model(WordModel::read(definition.file.at("model"), definition.steps.at("model"))),
        normalizer(definition.steps.find("normalizer")),
        pre_tokenizer(definition.pre_tokenizer),
        from_start(definition.steps.find("decoder"), false),
        from_middle(definition.steps.find("decoder"), true),
        added_tokens(definition, model->vocabulary()),
        post_processor(make_post_processor(definition, added_tokens)),
        raw_finder(make_finder(added_tokens, nullptr, definition.config)),
        normalized_finder(make_finder(added_tokens, &normalizer, definition.config)),
        unnormalized_finder(make_unnormalized_finder(added_tokens)),
        eos(added_tokens.id_of(definition.config.named("eos_token"))),
        infill(infill_mark(definition)) {}

  void append(std::string_view text, std::span<const ByteRange> foreign, std::vector<Token>& tokens) const {
    const WordModel::Encode encode = model->encoder();
    const auto is_own = [&](std::string_view piece, ByteRange range) {
      const auto offset = static_cast<size_t>(piece.data() - text.data());
      return overlapping(foreign, {offset + range.start, offset + range.end}).empty();
    };
    const auto on_added_token = [&](Token token) { tokens.push_back(token); };
    const auto on_word = [&](Piece word) {
      foreign.empty() ? encode(word.text, tokens) : append_as_text(word.text, encode, tokens);
    };
    const auto on_normalized = [&](Piece piece) { pre_tokenizer.for_each_word(piece, on_word); };
    const auto on_raw = [&](Piece piece) {
      const bool is_all_own = is_own(piece.text, {0, piece.text.size()});
      std::vector<size_t> own_ends;
      if (!is_all_own)
        own_ends = normalized_ends(piece, [&](ByteRange range) { return is_own(piece.text, range); });
      const auto may_be_special = [&](ByteRange range) {
        return is_all_own || std::ranges::binary_search(own_ends, range.end);
      };
      normalized_finder.split({normalizer.apply(piece.text), piece.starts_text}, may_be_special,
                              on_normalized, on_added_token);
    };
    raw_finder.split(
        {text, true}, [&](ByteRange range) { return is_own(text, range); }, on_raw, on_added_token);
  }

  /// Where the permitted special tokens of `piece` end once it is normalized. Each is measured from the one
  /// before it, which is all the context that a normalizer needs, so that the work stays linear.
  std::vector<size_t> normalized_ends(Piece piece, AddedTokenFinder::Permission may_be_special) const {
    std::vector<size_t> ends;
    size_t done = 0;
    ByteRange previous{0, 0};
    const auto length_up_to = [&](size_t end) {
      return normalizer.apply(piece.text.substr(previous.start, end - previous.start)).size();
    };
    const auto on_text = [&](Piece gap) { done += gap.text.size(); };
    const auto on_token = [&](Token token) {
      const ByteRange spelling{done, done + added_tokens.by_id().at(token).content.size()};
      ends.push_back((ends.empty() ? 0 : ends.back()) + length_up_to(spelling.end) -
                     length_up_to(previous.end));
      previous = spelling;
      done = spelling.end;
    };
    unnormalized_finder.split(piece, may_be_special, on_text, on_token);
    return ends;
  }

  /// Merges can arrive at a special token that is in the vocabulary too. This takes it apart again.
  void append_as_text(std::string_view word, const WordModel::Encode& encode,
                      std::vector<Token>& tokens) const {
    std::vector<Token> merged;
    encode(word, merged);
    for (const Token token : merged) {
      const auto added = added_tokens.by_id().find(token);
      std::string_view rest = model->vocabulary().spelling(token);
      if (added == added_tokens.by_id().end() || !added->second.reserved || token == model->unknown()) {
        tokens.push_back(token);
        continue;
      }
      for (; !rest.empty(); rest.remove_prefix(utf8_length(rest[0]))) encode(first_character(rest), tokens);
    }
  }

  /// Empty for a token that gives no text.
  std::string spelling(Token token) const {
    const auto found = added_tokens.by_id().find(token);
    if (found == added_tokens.by_id().end()) return std::string(model->vocabulary().spelling(token));
    const AddedToken& added = found->second;
    if (added.special) return {};
    return added.normalized ? normalizer.apply(added.content) : added.content;
  }

  std::unique_ptr<const WordModel> model;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  Detokenizer from_start;
  Detokenizer from_middle;
  AddedTokens added_tokens;
  PostProcessor post_processor;
  AddedTokenFinder raw_finder;
  AddedTokenFinder normalized_finder;
  AddedTokenFinder unnormalized_finder;
  std::optional<Token> eos;
  std::string infill;
};

Tokenizer::Tokenizer(const fs::path& folder)
    : folder_(folder), pipeline_(std::make_unique<const Pipeline>(TokenizerDefinition(folder))) {}

Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<Token> Tokenizer::encode(std::string_view text, Specials specials,
                                     std::string_view origin) const {
  require_utf8(text, origin);
  if (!pipeline_->infill.empty() && contains(text, pipeline_->infill)) {
    throw Error(origin,
                fmt::format("it asks for infilling with {}, which is not supported", pipeline_->infill),
                "write the prompt out with the model's prefix, suffix and middle tokens");
  }
  const auto& [before, after] = pipeline_->post_processor;
  std::vector<Token> tokens;
  if (specials == Specials::Add) tokens = before;
  pipeline_->append(text, {}, tokens);
  if (specials == Specials::Add) tokens.insert(tokens.end(), after.begin(), after.end());
  return tokens;
}

std::vector<Token> Tokenizer::encode_prompt(std::string_view text, std::span<const ByteRange> foreign,
                                            std::string_view origin) const {
  require_utf8(text, origin);
  std::vector<Token> tokens;
  pipeline_->append(text, foreign, tokens);
  return tokens;
}

std::string Tokenizer::bytes_of(Token token) const {
  const auto& added = pipeline_->added_tokens.by_id();
  if (const auto found = added.find(token); found != added.end()) return found->second.content;
  return pipeline_->from_middle.bytes_of(pipeline_->model->vocabulary().spelling(token));
}

bool Tokenizer::has_same_tokens(const Tokenizer& other) const {
  const auto shared = static_cast<Token>(std::min(vocabulary_size(), other.vocabulary_size()));
  for (Token token = 0; token < shared; ++token) {
    if (bytes_of(token) != other.bytes_of(token)) return false;
  }
  return true;
}

bool Tokenizer::is_special(Token token) const {
  const auto& added = pipeline_->added_tokens.by_id();
  const auto found = added.find(token);
  return found != added.end() && found->second.special;
}

const std::vector<Token>& Tokenizer::prefix() const { return pipeline_->post_processor.prefix; }

const std::vector<Token>& Tokenizer::suffix() const { return pipeline_->post_processor.suffix; }

std::optional<Token> Tokenizer::eos() const { return pipeline_->eos; }

size_t Tokenizer::vocabulary_size() const {
  const auto& added = pipeline_->added_tokens.by_id();
  size_t size = std::max<size_t>(pipeline_->model->vocabulary().id_limit(),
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
