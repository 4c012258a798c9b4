#include "containers/gguf/vocabulary.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <unordered_set>

#include <fmt/core.h>

#include "base/base64.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "containers/gguf/pre_tokenizers.h"

namespace bitfold::gguf {
namespace {

constexpr const char* kModel = "tokenizer.ggml.model";
constexpr const char* kTokens = "tokenizer.ggml.tokens";
constexpr const char* kSpace = "▁";
/// Splitting a token every way takes time in the square of its length.
constexpr size_t kLongestToken = 1024;

std::string quoted(std::string_view text) {
  const auto is_plain = [](char byte) {
    return static_cast<uint8_t>(byte) >= ' ' && byte != '"' && byte != '\\';
  };
  return std::ranges::all_of(text, is_plain) ? '"' + std::string(text) + '"' : Json(text).dump();
}

class Vocabulary {
 public:
  explicit Vocabulary(const Metadata& metadata)
      : metadata_(metadata), model_(metadata.string_or(kModel, "")), tokens_(metadata.strings(kTokens)) {
    if (std::ranges::count(split("gpt2 llama gemma4 bert t5", ' '), model_) == 0)
      metadata.refuse(kModel, "is " + model_);
    types_ = each_token("tokenizer.ggml.token_type", static_cast<double>(TokenType::Normal));
    while (!tokens_.empty() && is(tokens_.size() - 1, TokenType::Unused))
      tokens_.pop_back();  // the embedding's spare rows
    for (const std::string_view token : tokens_) {
      if (token.size() > kLongestToken || find_invalid_utf8(token)) {
        metadata.fail(
            kTokens, fmt::format("has a token that is not UTF-8, or is longer than {} bytes", kLongestToken));
      }
    }
  }

  const std::string& model() const { return model_; }
  bool has_scores() const { return model_ == "llama"; }
  bool is(size_t id, TokenType type) const { return types_[id] == static_cast<double>(type); }
  bool is_special(size_t id) const { return is(id, TokenType::Control) || is(id, TokenType::Unknown); }
  const std::vector<std::string_view>& tokens() const { return tokens_; }

  /// `role` is as the key spells it. SentencePiece has usual ids for three.
  std::optional<size_t> id_of(std::string_view role) const {
    const size_t usual = !has_scores()       ? SIZE_MAX
                         : role == "unknown" ? 0
                         : role == "bos"     ? 1
                         : role == "eos"     ? 2
                                             : SIZE_MAX;
    const size_t id = metadata_.count_or(fmt::format("tokenizer.ggml.{}_token_id", role), usual);
    return id < tokens_.size() ? std::optional(id) : std::nullopt;
  }

  /// The model's vocabulary, and its merges if it has any.
  std::string members_json() const {
    if (model_ == "t5") return R"("vocab":)" + scored_json();
    return R"("vocab":)" + vocab_json() + (model_ == "bert" ? "" : R"(,"merges":)" + merges_json());
  }

 private:
  /// WordPiece marks the pieces that go on with a word, and a GGUF those that start one.
  std::string spelling(size_t id) const {
    const std::string_view token = tokens_[id];
    if (model_ != "bert" || is_special(id)) return std::string(token);
    if (token.starts_with(kSpace)) return std::string(token.substr(std::string_view(kSpace).size()));
    return (token.starts_with('[') && token.ends_with(']') ? "" : "##") + std::string(token);
  }

  std::string scored_json() const {
    const std::vector<double> scores = each_token("tokenizer.ggml.scores", 0);
    std::string text = "[";
    for (size_t id = 0; id < tokens_.size(); ++id)
      text += fmt::format("{}[{},{}]", id > 0 ? "," : "", quoted(tokens_[id]),
                          std::isfinite(scores[id]) ? scores[id] : -1e9);
    return text + ']';
  }

  /// As text, since a tree that is built key by key takes time in the square of their number.
  std::string vocab_json() const {
    std::string text = "{";
    for (size_t id = 0; id < tokens_.size(); ++id)
      text += fmt::format("{}{}:{}", id > 0 ? "," : "", gguf::quoted(spelling(id)), id);
    return text + '}';
  }

  std::string merges_json() const {
    std::string text = "[";
    const auto add = [&](const std::string& merge) { text.append(text.size() > 1 ? "," : "") += merge; };
    if (has_scores()) {
      for (const auto& [id, cut] : splits_by_score())
        add(fmt::format("[{},{}]", quoted(tokens_[id].substr(0, cut)), quoted(tokens_[id].substr(cut))));
    } else {
      for (const std::string_view merge : metadata_.strings("tokenizer.ggml.merges")) {
        if (find_invalid_utf8(merge)) metadata_.fail("tokenizer.ggml.merges", "is not UTF-8");
        add(quoted(merge));
      }
    }
    return text + ']';
  }

  std::vector<double> each_token(const std::string& key, double fallback) const {
    std::vector<double> values =
        metadata_.has(key) ? metadata_.numbers(key) : std::vector(tokens_.size(), fallback);
    if (values.size() < tokens_.size()) metadata_.fail(key, "is shorter than the vocabulary");
    return values;
  }

  /// SentencePiece joins whichever two neighbours make the token with the best score.
  std::vector<std::pair<size_t, size_t>> splits_by_score() const {
    const std::vector<double> scores = each_token("tokenizer.ggml.scores", 0);
    const std::unordered_set<std::string_view> known(tokens_.begin(), tokens_.end());
    std::vector<std::pair<size_t, size_t>> splits;
    for (size_t id = 0; id < tokens_.size(); ++id) {
      const std::string_view token = tokens_[id];
      for (size_t cut = 1; is(id, TokenType::Normal) && cut < token.size(); ++cut) {
        if (known.contains(token.substr(0, cut)) && known.contains(token.substr(cut)))
          splits.emplace_back(id, cut);
      }
    }
    std::ranges::sort(splits, {}, [&](const auto& split) {
      return std::pair(std::isnan(scores[split.first]) ? HUGE_VAL : -scores[split.first], split);
    });
    return splits;
  }

  const Metadata& metadata_;
  std::string model_;
  std::vector<std::string_view> tokens_;
  std::vector<double> types_;
};

const PreTokenizer& pre_tokenizer_of(const Metadata& metadata) {
  constexpr const char* kKey = "tokenizer.ggml.pre";
  // llama.cpp warns that its own guess degrades the text.
  if (!metadata.has(kKey))
    metadata.fail(kKey, "is missing, so the file does not say how to cut text into words");
  for (const PreTokenizer& known : pre_tokenizers()) {
    if (std::ranges::count(split(known.names, ' '), metadata.string(kKey)) > 0) return known;
  }
  metadata.refuse(kKey, "is " + metadata.string_or(kKey, ""));
}

Json sequence(const char* key, Json steps) { return {{"type", "Sequence"}, {key, std::move(steps)}}; }
Json replace(const char* old, const char* content) {
  return {{"type", "Replace"}, {"pattern", {{"String", old}}}, {"content", content}};
}

Json byte_level_steps(const PreTokenizer& words) {
  const Json bytes = {
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", false}};
  Json steps = Json::array();
  for (const std::string& pattern : words.patterns) {
    steps.push_back(
        {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}, {"invert", false}});
  }
  steps.push_back(bytes);
  return {{"normalizer", words.composes ? Json{{"type", "NFC"}} : Json()},
          {"pre_tokenizer", sequence("pretokenizers", steps)},
          {"decoder", bytes},
          {"model", {{"type", "BPE"}, {"ignore_merges", words.ignores_merges}}}};
}

Json sentencepiece_steps(const Metadata& metadata, const Vocabulary& vocabulary) {
  Json normalizers = Json::array({replace(" ", kSpace)});
  Json decoders = {replace(kSpace, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}};
  if (metadata.number_or("tokenizer.ggml.add_space_prefix", vocabulary.has_scores() ? 1 : 0) != 0) {
    normalizers.push_back({{"type", "Prepend"}, {"prepend", kSpace}});
    decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  const std::optional<size_t> unknown = vocabulary.id_of("unknown");
  return {{"normalizer", sequence("normalizers", normalizers)},
          {"pre_tokenizer", nullptr},
          {"decoder", sequence("decoders", decoders)},
          {"model",
           {{"type", "BPE"},
            {"byte_fallback", true},
            {"fuse_unk", true},
            {"unk_token", unknown ? Json(vocabulary.tokens()[*unknown]) : Json()}}}};
}

Json word_piece_steps(const Metadata& metadata, const Vocabulary& vocabulary) {
  const bool lowers = metadata.number_or("tokenizer.ggml.normalizer.lowercase", 1) != 0;
  const bool strips = metadata.number_or("tokenizer.ggml.normalizer.strip_accents", lowers ? 1 : 0) != 0;
  const std::optional<size_t> unknown = vocabulary.id_of("unknown");
  return {{"normalizer",
           {{"type", "BertNormalizer"},
            {"clean_text", true},
            {"handle_chinese_chars", true},
            {"strip_accents", strips},
            {"lowercase", lowers}}},
          {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
          {"decoder", {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}}},
          {"model",
           {{"type", "WordPiece"},
            {"unk_token", unknown ? vocabulary.tokens()[*unknown] : "[UNK]"},
            {"continuing_subword_prefix", "##"},
            {"max_input_chars_per_word", 100}}}};
}

Json unigram_steps(const Metadata& metadata, const Vocabulary& vocabulary) {
  constexpr const char* kMap = "tokenizer.ggml.precompiled_charsmap";
  if (metadata.number_or("tokenizer.ggml.remove_extra_whitespaces", 0) == 0)
    metadata.refuse("tokenizer.ggml.remove_extra_whitespaces", "is not set");
  Json normalizer;
  if (metadata.has(kMap)) {
    std::vector<std::byte> map;
    for (const double byte : metadata.numbers(kMap))
      map.push_back(static_cast<std::byte>(std::lround(byte) & 0xFF));
    normalizer = {{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(map)}};
  }
  const bool adds_space = metadata.number_or("tokenizer.ggml.add_space_prefix", 0) != 0;
  const Json spaces = {
      {"type", "Metaspace"}, {"replacement", kSpace}, {"prepend_scheme", adds_space ? "always" : "never"}};
  return {{"normalizer", normalizer},
          {"pre_tokenizer", sequence("pretokenizers", Json::array({{{"type", "WhitespaceSplit"}}, spaces}))},
          {"decoder", spaces},
          {"model", {{"type", "Unigram"}, {"unk_id", vocabulary.id_of("unknown").value_or(2)}}}};
}

Json post_processor(const Metadata& metadata, const Vocabulary& vocabulary, bool adds_bos_by_default) {
  Json single = Json::array();
  Json special = Json::object();
  const auto add = [&](const char* role, bool by_default) {
    const std::optional<size_t> id = vocabulary.id_of(role);
    if (!id || metadata.number_or(fmt::format("tokenizer.ggml.add_{}_token", role), by_default ? 1 : 0) == 0)
      return;
    const std::string token(vocabulary.tokens()[*id]);
    single.push_back({{"SpecialToken", {{"id", token}, {"type_id", 0}}}});
    special[token] = {{"id", token}, {"ids", {*id}}, {"tokens", {token}}};
  };
  add(vocabulary.id_of("cls") && vocabulary.model() == "bert" ? "cls" : "bos", adds_bos_by_default);
  single.push_back({{"Sequence", {{"id", "A"}, {"type_id", 0}}}});
  vocabulary.model() == "bert" ? add("seperator", true)
                               : add("eos", vocabulary.model() == "t5");  // so the key is spelled
  Json pair = single;
  pair.push_back({{"Sequence", {{"id", "B"}, {"type_id", 1}}}});
  return {{"type", "TemplateProcessing"}, {"single", single}, {"pair", pair}, {"special_tokens", special}};
}

std::string_view text_of(const Metadata& metadata, const std::string& key) {
  if (find_invalid_utf8(metadata.string(key))) metadata.fail(key, "is not UTF-8");
  return metadata.string(key);
}

}  // namespace

bool has_vocabulary(const Metadata& metadata) {
  const std::string model = metadata.string_or(kModel, "none");
  return model != "none" && model != "no_vocab";
}

JsonView tokenizer_json(const Metadata& metadata) {
  const Vocabulary vocabulary(metadata);
  const std::string& model = vocabulary.model();
  const PreTokenizer* words = model == "gpt2" ? &pre_tokenizer_of(metadata) : nullptr;
  Json steps = words != nullptr  ? byte_level_steps(*words)
               : model == "bert" ? word_piece_steps(metadata, vocabulary)
               : model == "t5"   ? unigram_steps(metadata, vocabulary)
                                 : sentencepiece_steps(metadata, vocabulary);
  steps["version"] = "1.0";
  steps["post_processor"] =
      post_processor(metadata, vocabulary, words != nullptr ? words->adds_bos : model != "t5");
  Json& added = steps["added_tokens"] = Json::array();
  for (size_t id = 0; id < vocabulary.tokens().size(); ++id) {
    if (!vocabulary.is_special(id) && !vocabulary.is(id, TokenType::UserDefined)) continue;
    added.push_back({{"id", id},
                     {"content", vocabulary.tokens()[id]},
                     {"single_word", false},
                     {"lstrip", false},
                     {"rstrip", false},
                     {"normalized", false},
                     {"special", vocabulary.is_special(id)}});
  }

  const auto members_of = [](const Json& object) {
    const std::string text = object.dump();
    return text.substr(1, text.size() - 2);
  };
  const std::string options = members_of(steps["model"]);
  steps.erase("model");
  return JsonView::parse(
      fmt::format(R"({{{},"model":{{{},{}}}}})", members_of(steps), options, vocabulary.members_json()),
      metadata.origin());
}

JsonView tokenizer_config_json(const Metadata& metadata) {
  const Vocabulary vocabulary(metadata);
  Json config = {{"tokenizer_class", "PreTrainedTokenizerFast"}, {"clean_up_tokenization_spaces", false}};
  for (const auto& [role, key] : {std::pair{"bos", "bos_token"},
                                  {"eos", "eos_token"},
                                  {"unknown", "unk_token"},
                                  {"padding", "pad_token"}}) {
    // Naming an ordinary token would make it special.
    const std::optional<size_t> id = vocabulary.id_of(role);
    if (id && !vocabulary.is(*id, TokenType::Normal)) config[key] = vocabulary.tokens()[*id];
  }
  const std::string usual = "tokenizer.chat_template";
  if (const std::string tools = usual + ".tool_use"; metadata.has(usual) && metadata.has(tools)) {
    config["chat_template"] = {{{"name", "default"}, {"template", text_of(metadata, usual)}},
                               {{"name", "tool_use"}, {"template", text_of(metadata, tools)}}};
  } else if (metadata.has(usual)) {
    config["chat_template"] = text_of(metadata, usual);
  }
  return JsonView::parse(config.dump(), metadata.origin());
}

JsonView generation_config_json(const Metadata& metadata) {
  Json config = Json::object();
  if (has_vocabulary(metadata)) {
    const Vocabulary vocabulary(metadata);
    std::set<size_t> ends;
    for (const char* role : {"eos", "eot", "eom"}) {
      if (const std::optional<size_t> id = vocabulary.id_of(role)) ends.insert(*id);
    }
    // In gpt-oss's chats, <|end|> ends only a part of an answer.
    const bool has_parts = std::ranges::count(vocabulary.tokens(), "<|return|>") > 0;
    for (size_t id = 0; id < vocabulary.tokens().size(); ++id) {
      if (has_parts && vocabulary.tokens()[id] == "<|end|>") continue;
      if (!vocabulary.is(id, TokenType::Normal) &&
          std::ranges::count(kEndSpellings, vocabulary.tokens()[id]) > 0)
        ends.insert(id);
    }
    if (!ends.empty()) config["eos_token_id"] = ends;
  }
  for (const auto& [own, usual] : kSamplingKeys) {
    const std::string key = fmt::format("general.sampling.{}", own);
    if (!metadata.has(key)) continue;
    config[usual] = parse_json(fmt::format("{:g}", metadata.number(key)), metadata.origin());
    if (!key.ends_with("repeat")) config["do_sample"] = metadata.number_or("general.sampling.temp", 1) > 0;
  }
  return JsonView::parse(config.dump(), metadata.origin());
}

std::optional<JsonView> pooling_json(const Metadata& metadata) {
  const std::string architecture = metadata.string_or("general.architecture", "");
  const std::string key = architecture + ".pooling_type";
  const size_t type = metadata.count_or(key, 0);
  if (type == 0) return std::nullopt;
  if (type > kPoolings.size()) metadata.refuse(key, fmt::format("is {}", type));
  const Json config = {{"word_embedding_dimension", metadata.count_or(architecture + ".embedding_length", 0)},
                       {"pooling_mode", kPoolings[type - 1]}};
  return JsonView::parse(config.dump(), metadata.origin());
}

}  // namespace bitfold::gguf
