#include "server/embedding_input.h"

#include <algorithm>
#include <array>

#include "base/json/json.h"
#include "base/unsupported.h"
#include "text/unicode.h"

namespace bitfold::server {
namespace {

using namespace std::literals;

constexpr std::array kHarmlessArguments = {"attn_implementation"sv, "dtype"sv, "padding_side"sv,
                                           "torch_dtype"sv, "trust_remote_code"sv};

/// What sentence-transformers writes for a model that embeds plain text by its last hidden states.
constexpr std::string_view kPlainSettings = R"({
  "transformer_task": "feature-extraction",
  "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
  "module_output_name": "token_embeddings",
  "processing_kwargs": {}})";

[[noreturn]] void refuse(const JsonView& setting) {
  refuse_unsupported(setting, "asks for a way of embedding that bitfold does not have",
                     "use `bitfold forward` for the hidden states");
}

void require_plain_text(const JsonView& config) {
  // Not Json, for which the order of keys counts.
  const nlohmann::json plain = parse_json(kPlainSettings, "");
  for (const auto& [key, value] : config.members()) {
    if (value.is_null() || key == "max_seq_length" || key == "do_lower_case" || key == "unpad_inputs")
      continue;
    if (plain.contains(key)) {
      if (plain[key] != nlohmann::json(value.value())) refuse(value);
    } else if (key.ends_with("_args") || key.ends_with("_kwargs")) {
      for (const auto& [name, argument] : value.members()) {
        if (std::ranges::count(kHarmlessArguments, name) == 0) refuse(argument);
      }
    } else {
      refuse(value);
    }
  }
}

JsonView read_or_empty(const fs::path& path) {
  return JsonView::read_if_present(path).value_or(JsonView::parse("{}", path.string()));
}

}  // namespace

EmbeddingInput::EmbeddingInput(const fs::path& folder, const Tokenizer& tokenizer) : tokenizer_(tokenizer) {
  if (!fs::exists(folder / "modules.json")) return;
  read_prompts(read_or_empty(folder / "config_sentence_transformers.json"));
  const JsonView config = read_or_empty(folder / "sentence_bert_config.json");
  require_plain_text(config);
  read_limits(folder, config);
  lowers_case_ = config.boolean_or("do_lower_case", false);
}

void EmbeddingInput::read_prompts(const JsonView& config) {
  if (const std::optional<JsonView> prompts = config.find("prompts")) {
    for (const auto& [name, prompt] : prompts->members())
      prompts_[name] = prompt.is_null() ? "" : prompt.string();
  }
  if (const std::optional<JsonView> name = config.find("default_prompt_name")) {
    if (!prompts_.contains(name->string())) name->fail("names none of the prompts", "correct the file");
    default_prompt_ = prompts_.at(name->string());
  }
}

void EmbeddingInput::read_limits(const fs::path& folder, const JsonView& config) {
  constexpr double kAnyLength = 1e15;  // a tokenizer with no limit says 1e30
  const JsonView tokenizer = read_or_empty(folder / "tokenizer_config.json");
  const double trained =
      read_or_empty(folder / "config.json").number_or("max_position_embeddings", kAnyLength);
  const double limit = config.number_or(
      "max_seq_length", std::min(tokenizer.number_or("model_max_length", kAnyLength), trained));
  const bool holds_text =
      limit > static_cast<double>(tokenizer_.prefix().size() + tokenizer_.suffix().size());
  if (!holds_text)
    config.fail("leaves no room for text, by its max_seq_length or the tokenizer's model_max_length",
                "correct the file");
  max_tokens_ = static_cast<size_t>(std::min(limit, kAnyLength));
  truncates_left_ = tokenizer.string_or("truncation_side", "right") == "left";
}

std::vector<Token> EmbeddingInput::encode(std::string_view prompt, std::string_view text) const {
  const std::string whole = std::string(prompt).append(text);
  std::vector<Token> tokens =
      tokenizer_.encode(lowers_case_ ? in_lower_case(whole) : whole, Tokenizer::Specials::Add, "input");
  if (tokens.size() <= max_tokens_) return tokens;
  const size_t excess = tokens.size() - max_tokens_;
  const size_t first =
      truncates_left_ ? tokenizer_.prefix().size() : max_tokens_ - tokenizer_.suffix().size();
  tokens.erase(tokens.begin() + static_cast<ptrdiff_t>(first),
               tokens.begin() + static_cast<ptrdiff_t>(first + excess));
  return tokens;
}

/// Special tokens are found before the case is lowered, so they stay as they are spelled.
std::string EmbeddingInput::in_lower_case(std::string_view text) const {
  std::string lower;
  for (const Token token : tokenizer_.encode(text, Tokenizer::Specials::Omit, "input")) {
    if (!tokenizer_.is_special(token)) continue;
    const std::string spelling = tokenizer_.bytes_of(token);
    const size_t start = text.find(spelling);
    if (start == text.npos) continue;
    lower += to_lower_case(text.substr(0, start)) + spelling;
    text.remove_prefix(start + spelling.size());
  }
  return lower + to_lower_case(text);
}

size_t EmbeddingInput::length_of(std::string_view prompt) const {
  const std::vector<Token> tokens = prompt.empty() ? std::vector<Token>{} : encode(prompt, "");
  return tokens.size() - (!tokens.empty() && tokenizer_.is_special(tokens.back()) ? 1 : 0);
}

}  // namespace bitfold::server
