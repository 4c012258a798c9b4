#include "text/tokenizer_class.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/json/json.h"
#include "base/strings.h"
#include "base/unsupported.h"

namespace bitfold {
namespace {

using Frame = TokenizerClass::Frame;

Json replace(std::string_view old, std::string_view content) {
  return {{"type", "Replace"}, {"pattern", {{"String", old}}}, {"content", content}};
}

Json gpt2(const JsonView& settings) {
  const Json bytes = {{"type", "ByteLevel"},
                      {"add_prefix_space", settings.boolean_or("add_prefix_space", false)}};
  return {{"model", Json::object()}, {"pre_tokenizer", bytes}, {"decoder", bytes}};
}

Json gpt_neox(const JsonView& settings) {
  Json steps = gpt2(settings);
  steps["normalizer"] = {{"type", "NFC"}};
  return steps;
}

/// `letters` are the insides of a character class.
Json qwen(const JsonView& settings, std::string_view letters) {
  const std::string words = fmt::format(
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[{0}]+|\p{{N}}| ?[^\s{0}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
      letters);
  const Json split = {{"type", "Split"}, {"pattern", {{"Regex", words}}}, {"behavior", "Isolated"}};
  Json steps = gpt_neox(settings);
  Json bytes = steps["pre_tokenizer"];
  bytes["use_regex"] = false;
  steps["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", {split, bytes}}};
  return steps;
}

Json qwen2(const JsonView& settings) { return qwen(settings, R"(\p{L})"); }
Json qwen3_5(const JsonView& settings) { return qwen(settings, R"(\p{L}\p{M})"); }

Json sentencepiece(std::string_view prepend_scheme, bool strips_first_space) {
  const Json strip = {
      {"type", "Strip"}, {"content", " "}, {"start", strips_first_space ? 1 : 0}, {"stop", 0}};
  const Json decoders = {replace("▁", " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}, strip};
  return {
      {"model", {{"byte_fallback", true}, {"fuse_unk", true}}},
      {"pre_tokenizer",
       {{"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", prepend_scheme}, {"split", false}}},
      {"decoder", {{"type", "Sequence"}, {"decoders", decoders}}}};
}

Json with_unknown_token(Json steps) {
  steps["model"]["unk_token"] = nullptr;
  return steps;
}

Json llama(const JsonView& settings) {
  if (!settings.boolean_or("add_prefix_space", true)) return sentencepiece("never", false);
  return sentencepiece(settings.boolean_or("legacy", false) ? "always" : "first", true);
}

Json code_llama(const JsonView& settings) {
  return with_unknown_token(
      sentencepiece(settings.boolean_or("add_prefix_space", true) ? "first" : "never", true));
}

Json gemma(const JsonView& /*settings*/) {
  Json steps = with_unknown_token(sentencepiece("never", false));
  steps["normalizer"] = replace(" ", "▁");
  return steps;
}

Json bert(const JsonView& settings) {
  const std::optional<JsonView> strips = settings.find("strip_accents");
  return {{"model", {{"unk_token", nullptr}}},
          {"normalizer",
           {{"type", "BertNormalizer"},
            {"handle_chinese_chars", settings.boolean_or("tokenize_chinese_chars", true)},
            {"strip_accents", strips ? Json(strips->boolean()) : Json()},
            {"lowercase", settings.boolean_or("do_lower_case", true)}}},
          {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
          {"decoder", {{"type", "WordPiece"}}}};
}

Json xlm_roberta(const JsonView& settings) {
  const Json spaces = {
      {"type", "Metaspace"},
      {"replacement", "▁"},
      {"prepend_scheme", settings.boolean_or("add_prefix_space", true) ? "always" : "never"}};
  const Json words = {{"type", "WhitespaceSplit"}};
  return {{"model", {{"unk_id", 3}}},
          {"normalizer", "Precompiled"},
          {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", Json::array({words, spaces})}}},
          {"decoder", spaces}};
}

constexpr std::string_view kRobertaTokens = R"({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>",
    "sep_token": "</s>", "pad_token": "<pad>", "cls_token": "<s>", "mask_token": "<mask>"})";
constexpr std::string_view kQwenTokens =
    R"({"eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>", "pad_token": "<|endoftext|>"})";

constexpr TokenizerClass kClasses[] = {
    {.name = "TokenizersBackend"},
    {.name = "CodeLlamaTokenizer",
     .default_tokens =
         R"({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "prefix_token": "▁<PRE>",
         "middle_token": "▁<MID>", "suffix_token": "▁<SUF>", "eot_token": "▁<EOT>", "fill_token": "<FILL_ME>"})",
     .steps = code_llama,
     .frame = Frame::Bos},
    {.name = "GemmaTokenizer",
     .default_tokens = R"({"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>",
         "pad_token": "<pad>", "mask_token": "<mask>"})",
     .steps = gemma},
    {.name = "GPT2Tokenizer",
     .default_tokens = R"({"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>",
         "unk_token": "<|endoftext|>", "pad_token": null})",
     .steps = gpt2,
     .is_byte_level = true},
    {.name = "GPTNeoXTokenizer",
     .default_tokens = R"({"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>",
         "unk_token": "<|endoftext|>", "pad_token": "<|padding|>"})",
     .steps = gpt_neox,
     .is_byte_level = true,
     .frame = Frame::Nothing},
    {.name = "LlamaTokenizer",
     .default_tokens = R"({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"})",
     .steps = llama},
    {.name = "Qwen2Tokenizer",
     .default_tokens = kQwenTokens,
     .steps = qwen2,
     .is_byte_level = true,
     .resets_flags = true},
    {.name = "Qwen3_5Tokenizer", .default_tokens = kQwenTokens, .steps = qwen3_5, .is_byte_level = true},
    {.name = "RobertaTokenizer",
     .default_tokens = kRobertaTokens,
     .steps = gpt2,
     .is_byte_level = true,
     .frame = Frame::ClsAndSep},
    {.name = "XLMRobertaTokenizer",
     .default_tokens = kRobertaTokens,
     .steps = xlm_roberta,
     .frame = Frame::BosAndEos},
    {.name = "BertTokenizer",
     .default_tokens =
         R"({"unk_token": "[UNK]", "sep_token": "[SEP]", "pad_token": "[PAD]", "cls_token": "[CLS]",
         "mask_token": "[MASK]"})",
     .steps = bert,
     .frame = Frame::ClsAndSep},
};

constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
    {"BartTokenizer", "RobertaTokenizer"},
    {"BloomTokenizer", "TokenizersBackend"},
    {"PreTrainedTokenizer", "TokenizersBackend"},
};

/// The class that goes with some model types.
struct Family {
  std::string_view model_types;
  std::string_view class_name;
  bool overrules_files = false;
};

constexpr Family kFamilies[] = {
    {"qwen2", "Qwen2Tokenizer", true},
    {"deepseek_v2 deepseek_v3 ernie4_5 glm glm4 glm4_moe gpt_bigcode granite granitemoe internlm2 jamba "
     "ministral "
     "ministral3 mistral mistral3 mixtral modernbert nemotron olmo2 olmo3 phi3 phimoe stablelm",
     "TokenizersBackend", true},
    {"gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text", "GemmaTokenizer"},
    {"codegen gpt2 gpt_neo gptj opt phi starcoder2", "GPT2Tokenizer"},
    {"gpt_neox mamba mamba2 mpt olmo olmoe", "GPTNeoXTokenizer"},
    {"qwen2_moe qwen3 qwen3_moe qwen3_next", "Qwen2Tokenizer"},
    {"qwen3_5 qwen3_5_moe qwen3_5_text", "Qwen3_5Tokenizer"},
    {"bart roberta", "RobertaTokenizer"},
    {"bert", "BertTokenizer"},
    {"xlm-roberta", "XLMRobertaTokenizer"},
};

const Family* find_family(const std::optional<JsonView>& model_config) {
  const std::string type = model_config ? model_config->string_or("model_type", "") : "";
  for (const Family& family : kFamilies) {
    if (std::ranges::count(split(family.model_types, ' '), type) > 0) return &family;
  }
  return nullptr;
}

const TokenizerClass* find_class(std::string_view name) {
  if (name.ends_with("Fast")) name.remove_suffix(4);
  for (const auto& [alias, meant] : kAliases) {
    if (name == alias) name = meant;
  }
  const auto* found = std::ranges::find(kClasses, name, &TokenizerClass::name);
  return found == std::end(kClasses) ? nullptr : found;
}

}  // namespace

const TokenizerClass& TokenizerClass::plain() { return kClasses[0]; }

const TokenizerClass& tokenizer_class(const JsonView& settings, const std::optional<JsonView>& model_config) {
  std::optional<JsonView> name = settings.find("tokenizer_class");
  if (!name && model_config) name = model_config->find("tokenizer_class");
  const auto code = settings.find("auto_map");
  const bool has_own_code = code && (code->is_array() || code->has("AutoTokenizer"));
  const Family* family = find_family(model_config);
  if (!name || (family != nullptr && family->overrules_files && !has_own_code)) {
    return family != nullptr ? *find_class(family->class_name) : TokenizerClass::plain();
  }
  if (const TokenizerClass* named = find_class(name->string())) return *named;
  refuse_unsupported(*name, fmt::format("is {}, which is not supported", name->string()),
                     "set it to TokenizersBackend, if tokenizer.json alone gives the right ids");
}

}  // namespace bitfold
