#include "formats/gguf/tokenizer_keys.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "base/base64.h"
#include "base/strings.h"
#include "base/unsupported.h"
#include "containers/gguf/pre_tokenizers.h"
#include "containers/gguf/vocabulary.h"
#include "engine/generation_settings.h"
#include "text/added_tokens.h"
#include "text/chat_template.h"
#include "text/steps.h"
#include "text/word_model.h"

namespace bitfold::gguf {
namespace {

constexpr std::string_view kSpace = "▁";

[[noreturn]] void refuse(const JsonView& part,
                         std::string_view cause = "is a step that no tokenizer of llama.cpp has") {
  refuse_unsupported(part, cause,
                     "a GGUF would misread text, so write a folder instead, with another method");
}

bool is(const JsonView& step, std::string_view type) { return step.at("type").string() == type; }

/// By what it does, since the name of a model says nothing of a tokenizer that was changed.
const PreTokenizer& choose_pre_tokenizer(const TokenizerDefinition& definition) {
  // A class of transformers may leave out steps that the model was trained with.
  const std::optional<JsonView> stage = definition.implementation.steps != nullptr
                                            ? definition.file.find("pre_tokenizer")
                                            : definition.pre_tokenizer;
  std::vector<std::string> patterns;
  for (const JsonView& step : read_steps(stage, "pretokenizers")) {
    const bool keeps_matches =
        is(step, "Split") &&
        step.at("behavior").string() == (step.boolean_or("invert", false) ? "Removed" : "Isolated");
    if (keeps_matches && step.at("pattern").has("Regex")) {
      patterns.push_back(step.at("pattern").at("Regex").string());
    } else if (is(step, "Digits") && step.boolean_or("individual_digits", false)) {
      patterns.emplace_back(kDigitPattern);
    } else if (!is(step, "ByteLevel") || step.boolean_or("add_prefix_space", true)) {
      refuse(step);
    } else if (step.boolean_or("use_regex", true)) {
      patterns.emplace_back(kGpt2Pattern);
    }
  }
  const std::vector<JsonView> normalizers = read_steps(definition.file.find("normalizer"), "normalizers");
  for (const JsonView& step : normalizers) {
    if (!is(step, "NFC")) refuse(step);
  }
  const PreTokenizer* chosen = nullptr;
  for (const PreTokenizer& known : pre_tokenizers()) {
    if (known.patterns != patterns ||
        known.ignores_merges != definition.file.at("model").boolean_or("ignore_merges", false))
      continue;
    if (chosen == nullptr || known.composes != normalizers.empty()) chosen = &known;
  }
  if (chosen == nullptr)
    refuse(*stage, "cuts text by rules that bitfold knows under none of llama.cpp's names");
  return *chosen;
}

/// Whether it puts a space before a text. Throws unless it is otherwise SentencePiece's.
bool adds_space(const TokenizerDefinition& definition) {
  if (!definition.steps.at("model").boolean_or("byte_fallback", false))
    refuse(definition.file.at("model"), "has neither byte-level tokens nor a byte fallback");
  const auto is_space = [](const JsonView& step) {
    return step.at("pattern").string_or("String", "") == " ";
  };
  bool adds = false;
  bool replaces = false;
  for (const JsonView& step : read_steps(definition.steps.find("normalizer"), "normalizers")) {
    const bool prepends = is(step, "Prepend") && step.at("prepend").string() == kSpace;
    if (!prepends && !(is(step, "Replace") && is_space(step) && step.at("content").string() == kSpace))
      refuse(step);
    (prepends ? adds : replaces) = true;
  }
  for (const JsonView& step : read_steps(definition.pre_tokenizer, "pretokenizers")) {
    if (replaces && is(step, "Split") && is_space(step)) continue;  // no space is left to split at
    if (!is(step, "Metaspace") || step.boolean_or("split", true) ||
        Metaspace::read(step).replacement != kSpace)
      refuse(step);
    adds |= Metaspace::read(step).prepend != Metaspace::Prepend::Never;
    replaces = true;
  }
  if (!replaces) refuse(definition.file.at("model"), "does not spell spaces as SentencePiece does");
  return adds;
}

std::vector<std::pair<std::string, std::string>> merges_of(const JsonView& model) {
  std::vector<std::pair<std::string, std::string>> merges;
  for (const JsonView& merge : model.at("merges").items()) {
    const size_t space = merge.is_string() ? merge.string().find(' ') : 0;
    merges.push_back(merge.is_string()
                         ? std::pair(merge.string().substr(0, space), merge.string().substr(space + 1))
                         : std::pair(merge.strings().front(), merge.strings().back()));
  }
  return merges;
}

/// A row of the embedding each.
class TokenTable {
 public:
  TokenTable(const TokenizerDefinition& definition, size_t rows)
      : definition_(definition),
        model_(definition.file.at("model")),
        vocabulary_(model_.at("vocab")),
        added_(definition, vocabulary_),
        tokens_(rows),
        types_(rows, TokenType::Normal) {
    for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (kind() == WordModel::Kind::Bpe && !model_.string_or(affix, "").empty())
        refuse(model_.at(affix), "marks parts of words, which llama.cpp does not");
    }
    for (size_t id = rows; id < vocabulary_.id_limit(); ++id) {
      if (!added_.by_id().contains(static_cast<Token>(id)))
        refuse(model_.at("vocab"), fmt::format("has more tokens than the embedding's {} rows", rows));
    }
    for (size_t id = 0; id < rows; ++id) {
      const auto added = added_.by_id().find(static_cast<Token>(id));
      tokens_[id] = added != added_.by_id().end() ? added->second.content
                                                  : vocabulary_.spelling(static_cast<Token>(id));
      if (added != added_.by_id().end())
        types_[id] = added->second.special ? TokenType::Control : TokenType::UserDefined;
      if (tokens_[id].empty())
        std::tie(tokens_[id], types_[id]) = std::pair(fmt::format("[PAD{}]", id), TokenType::Unused);
    }
  }

  WordModel::Kind kind() const { return WordModel::kind_of(model_); }
  std::optional<Token> id_of(std::string_view role) const {
    return added_.id_of(definition_.config.named(role));
  }
  bool ends_text_anyway(Token token) const { return std::ranges::count(kEndSpellings, tokens_[token]) > 0; }

  void write(Metadata& metadata, std::vector<std::string>& notes) {
    const auto is_byte_level = [](const JsonView& step) { return is(step, "ByteLevel"); };
    if (kind() == WordModel::Kind::WordPiece) {
      write_word_pieces(metadata);
    } else if (kind() == WordModel::Kind::Unigram) {
      write_unigrams(metadata);
    } else if (std::ranges::any_of(read_steps(definition_.pre_tokenizer, "pretokenizers"), is_byte_level)) {
      write_merges(metadata);
    } else {
      write_scores(metadata);
    }
    std::vector<int32_t> types(types_.size());
    std::ranges::transform(types_, types.begin(), [](TokenType type) { return static_cast<int32_t>(type); });
    metadata.set_strings("tokenizer.ggml.tokens", tokens_);
    metadata.set_integers("tokenizer.ggml.token_type", types);

    std::vector<std::string> fussy;
    for (const auto& [id, added] : added_.by_id()) {
      if (added.lstrip || added.rstrip || added.single_word) fussy.push_back(added.content);
    }
    if (!fussy.empty())
      notes.push_back("GGUF cannot say how these tokens treat the text beside them: " + abridged_list(fussy) +
                      ".");
  }

 private:
  /// Throws unless the stage has just these steps.
  std::vector<JsonView> expect_steps(const char* stage, const char* list_key,
                                     const std::vector<std::string_view>& types) const {
    std::vector<JsonView> steps = read_steps(definition_.steps.find(stage), list_key);
    if (std::ranges::equal(steps, types, is)) return steps;
    refuse(definition_.steps.find(stage).value_or(model_),
           "differs from what llama.cpp does with such a vocabulary");
  }

  void write_word_pieces(Metadata& metadata) {
    expect_steps("pre_tokenizer", "pretokenizers", {"BertPreTokenizer"});
    const JsonView step = expect_steps("normalizer", "normalizers", {"BertNormalizer"}).front();
    if (!step.boolean_or("clean_text", true) || !step.boolean_or("handle_chinese_chars", true)) refuse(step);
    const bool lowers = step.boolean_or("lowercase", true);
    metadata.set_string("tokenizer.ggml.model", "bert");
    metadata.set_boolean("tokenizer.ggml.normalizer.lowercase", lowers);
    metadata.set_boolean("tokenizer.ggml.normalizer.strip_accents", step.boolean_or("strip_accents", lowers));
    const std::string prefix = definition_.steps.at("model").string_or("continuing_subword_prefix", "##");
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (types_[id] == TokenType::UserDefined)
        refuse(model_, "has added tokens, which llama.cpp would not find");
      if (types_[id] != TokenType::Normal) continue;
      tokens_[id].starts_with(prefix) ? tokens_[id].erase(0, prefix.size()) : tokens_[id].insert(0, kSpace);
    }
  }

  void write_unigrams(Metadata& metadata) {
    const JsonView spaces =
        expect_steps("pre_tokenizer", "pretokenizers", {"WhitespaceSplit", "Metaspace"}).back();
    if (Metaspace::read(spaces).replacement != kSpace ||
        Metaspace::read(spaces).prepend != Metaspace::Prepend::Always)
      refuse(spaces);
    metadata.set_string("tokenizer.ggml.model", "t5");
    metadata.set_boolean("tokenizer.ggml.add_space_prefix", true);
    metadata.set_boolean("tokenizer.ggml.remove_extra_whitespaces", true);
    if (definition_.steps.has("normalizer")) {
      const JsonView step = expect_steps("normalizer", "normalizers", {"Precompiled"}).front();
      metadata.set_bytes("tokenizer.ggml.precompiled_charsmap",
                         from_base64(step.at("precompiled_charsmap").string()).value());
    }
    std::vector<float> scores;
    for (const JsonView& entry : model_.at("vocab").items())
      scores.push_back(static_cast<float>(entry.items().back().number()));
    scores.resize(tokens_.size());
    metadata.set_floats("tokenizer.ggml.scores", scores);
    types_.at(definition_.steps.at("model").at("unk_id").count()) = TokenType::Unknown;
  }

  void write_merges(Metadata& metadata) const {
    std::vector<std::string> merges;
    for (auto& [left, right] : merges_of(model_)) merges.push_back(left.append(" ").append(right));
    metadata.set_string("tokenizer.ggml.model", "gpt2");
    metadata.set_string("tokenizer.ggml.pre", choose_pre_tokenizer(definition_).name());
    metadata.set_strings("tokenizer.ggml.merges", merges);
  }

  /// The earlier a token's first merge, the higher its score.
  void write_scores(Metadata& metadata) {
    metadata.set_string("tokenizer.ggml.model", "llama");
    metadata.set_string("tokenizer.ggml.pre", "default");
    metadata.set_boolean("tokenizer.ggml.add_space_prefix", adds_space(definition_));
    constexpr float kUnmerged = -1e9F;
    std::vector<float> scores(tokens_.size(), kUnmerged);
    float next = 0;
    for (const auto& [left, right] : merges_of(model_)) {
      const auto id = static_cast<size_t>(*vocabulary_.find(left + right));
      if (id >= scores.size() || scores[id] != kUnmerged) continue;
      scores[id] = next--;
      // llama.cpp seeks an added token before it respells spaces, and so would never find this one.
      if (types_[id] == TokenType::UserDefined && contains(tokens_[id], kSpace))
        types_[id] = TokenType::Normal;
    }
    metadata.set_floats("tokenizer.ggml.scores", scores);
    for (int byte = 0; byte <= UINT8_MAX; ++byte) {
      const std::optional<Token> token = vocabulary_.find(fmt::format("<0x{:02X}>", byte));
      if (token && std::cmp_less(*token, types_.size())) types_[*token] = TokenType::Byte;
    }
    if (const auto unknown = id_of("unk_token"); unknown && std::cmp_less(*unknown, types_.size()))
      types_[*unknown] = TokenType::Unknown;
  }

  const TokenizerDefinition& definition_;
  JsonView model_;
  Vocabulary vocabulary_;
  AddedTokens added_;
  std::vector<std::string> tokens_;
  std::vector<TokenType> types_;
};

void add_special_tokens(const TokenizerDefinition& definition, const Tokenizer& tokenizer,
                        const TokenTable& table, size_t rows, Metadata& metadata,
                        std::vector<std::string>& notes) {
  const auto set = [&](std::string_view role, std::optional<Token> token) {
    if (token && std::cmp_less(*token, rows))
      metadata.set_count(fmt::format("tokenizer.ggml.{}_token_id", role), *token);
  };
  std::vector<Token> ends = plain_generation(tokenizer.folder(), &tokenizer).end_tokens;
  std::erase_if(ends, [&](Token token) { return token < 0 || std::cmp_greater_equal(token, rows); });
  std::optional<Token> eos = tokenizer.eos() || ends.empty() ? tokenizer.eos() : ends.front();
  if (table.kind() == WordModel::Kind::WordPiece) {
    if (tokenizer.prefix().empty() || tokenizer.suffix().empty())
      refuse(definition.file, "does not put [CLS] and [SEP] around a text");
    eos = tokenizer.suffix().front();
    set("seperator", eos);  // so the key is spelled
  }
  if (tokenizer.prefix().size() > 1 ||
      (!tokenizer.suffix().empty() && tokenizer.suffix() != std::vector{eos.value_or(-1)})) {
    refuse(definition.file.find("post_processor").value_or(definition.file),
           "adds more to a text than one token before it and EOS after it");
  }
  // Without these two, llama.cpp takes an ordinary token for each.
  set("bos", !tokenizer.prefix().empty() ? tokenizer.prefix().front()
             : table.id_of("bos_token")  ? table.id_of("bos_token")
                                         : eos);
  set("eos", eos);
  set("unknown", table.id_of("unk_token"));
  set("padding", table.id_of("pad_token"));
  metadata.set_boolean("tokenizer.ggml.add_bos_token", !tokenizer.prefix().empty());
  metadata.set_boolean("tokenizer.ggml.add_eos_token", !tokenizer.suffix().empty());

  std::ranges::sort(ends);
  ends.erase(std::ranges::unique(ends).begin(), ends.end());
  std::erase_if(ends, [&](Token token) { return token == eos || table.ends_text_anyway(token); });
  for (const char* role : {"eot", "eom"}) {
    if (ends.empty()) break;
    set(role, ends.front());
    ends.erase(ends.begin());
  }
  for (const Token token : ends)
    notes.push_back(
        fmt::format("GGUF has room for three end tokens, so token {} will not end a text.", token));
}

void add_sampling(const Checkpoint& source, Metadata& metadata) {
  const std::optional<JsonView> config = source.side_json("generation_config.json");
  for (const auto& [own, usual] : kSamplingKeys) {
    const std::string key = fmt::format("general.sampling.{}", own);
    if (!config || !config->has(usual) ||
        !(config->boolean_or("do_sample", false) || key.ends_with("repeat")))
      continue;
    key.ends_with("top_k")
        ? metadata.set_integer(key,
                               static_cast<int32_t>(std::min<size_t>(config->at(usual).count(), INT32_MAX)))
        : metadata.set_float(key, config->at(usual).number());
  }
}

/// A GGUF can say how an encoder's states are pooled, and nothing of the modules after that.
void add_pooling(const Checkpoint& source, Metadata& metadata, std::vector<std::string>& notes) {
  constexpr std::array kFlags = {"pooling_mode_mean_tokens", "pooling_mode_cls_token",
                                 "pooling_mode_lasttoken"};
  const JsonView config =
      source.side_json(kPoolingFile).value_or(JsonView::parse(R"({"pooling_mode": "mean"})", ""));
  size_t flags = 0;
  for (const auto& [key, value] : config.members())
    flags += key.starts_with("pooling_mode_") && value.is_boolean() && value.boolean() ? 1 : 0;
  const std::optional<JsonView> mode = config.find("pooling_mode");
  for (size_t i = 0; i < kPoolings.size(); ++i) {
    if (mode ? mode->is_string() && mode->string() == kPoolings[i]
             : flags == 1 && config.boolean_or(kFlags[i], false))
      metadata.set_count("bert.pooling_type", i + 1);
  }
  const std::string_view fix = "write a folder instead, with another method";
  if (!metadata.has("bert.pooling_type"))
    refuse_unsupported(config, "pools in a way that llama.cpp does not", fix);
  const std::optional<JsonView> modules = source.side_json("modules.json");
  for (const JsonView& module : modules ? modules->items() : std::vector<JsonView>{}) {
    if (module.at("type").string().ends_with("Dense"))
      refuse_unsupported(module, "is a Dense module, for which a GGUF has no place", fix);
  }
  if (source.side_json("sentence_bert_config.json"))
    notes.emplace_back(
        "A GGUF has no max_seq_length or prompts, so long texts are no longer cut short, and no prompt is "
        "added.");
}

}  // namespace

void add_tokenizer_keys(const Checkpoint& source, size_t rows, Metadata& metadata,
                        std::vector<std::string>& notes) {
  const fs::path& folder = source.folder();
  add_sampling(source, metadata);
  if (metadata.string("general.architecture") == "bert") add_pooling(source, metadata, notes);
  if (std::ranges::none_of(std::array{"tokenizer.json", "tokenizer.model", "vocab.json"},
                           [&](const char* name) { return has_side_file(folder, name); })) {
    notes.emplace_back("The model has no tokenizer, so the file takes only token ids.");
    return metadata.set_string("tokenizer.ggml.model", "none");
  }
  const Tokenizer tokenizer(folder);  // which has checked all that is read here
  const TokenizerDefinition definition(folder);
  TokenTable table(definition, rows);
  table.write(metadata, notes);
  add_special_tokens(definition, tokenizer, table, rows, metadata, notes);

  const auto [usual, with_tools] = ChatTemplate::texts_in(folder);
  if (usual) metadata.set_string("tokenizer.chat_template", *usual);
  if (!with_tools) return;
  metadata.set_string("tokenizer.chat_template.tool_use", *with_tools);
  metadata.set_strings("tokenizer.chat_templates", std::array<std::string, 1>{"tool_use"});
}

}  // namespace bitfold::gguf
