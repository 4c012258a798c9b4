#include "text/tokenizer_definition.h"

#include <algorithm>

#include "base/json/json.h"
#include "base/strings.h"
#include "base/unsupported.h"
#include "containers/container.h"
#include "text/steps.h"

namespace bitfold {
namespace {

JsonView read_file(const fs::path& folder) {
  if (auto file = read_side_json(folder, "tokenizer.json")) return std::move(*file);
  if (!fs::is_directory(folder))
    throw Unsupported(folder.string(), "it has no tokenizer",
                      "convert the model again, from a folder that has one");
  std::error_code ignored;
  const bool has_older_form =
      fs::exists(folder / "tokenizer.model", ignored) || fs::exists(folder / "vocab.json", ignored);
  throw Unsupported(
      folder.string(), "it has no tokenizer.json",
      has_older_form
          ? "write one with transformers: `AutoTokenizer.from_pretrained(folder).save_pretrained(folder)`"
          : "copy tokenizer.json and tokenizer_config.json into it from the model that it was made from");
}

std::optional<JsonView> padding_token(const JsonView& file) {
  const auto padding = file.find("padding");
  return padding ? padding->find("pad_token") : std::nullopt;
}

/// A class that spells bytes in another way than the vocabulary would drop every space. DeepSeek's Llama
/// models name such a class, and transformers makes an exception of them by their names on the Hub.
bool fits_vocabulary(const TokenizerClass& named, const JsonView& file) {
  const bool is_byte_level =
      std::ranges::any_of(read_steps(file.find("pre_tokenizer"), "pretokenizers"),
                          [](const JsonView& step) { return step.at("type").string() == "ByteLevel"; });
  return named.is_byte_level == is_byte_level;
}

JsonView steps_of(const TokenizerClass& implementation, const JsonView& file, const TokenizerConfig& config) {
  if (implementation.steps == nullptr) return file;
  Json steps = implementation.steps(config.settings);
  if (const AddedToken* unknown = config.named("unk_token");
      unknown != nullptr && steps["model"].contains("unk_token")) {
    steps["model"]["unk_token"] = unknown->content;
  }
  if (steps.value("normalizer", Json()) == "Precompiled") {
    steps["normalizer"] = nullptr;
    for (const JsonView& step : read_steps(file.find("normalizer"), "normalizers")) {
      if (step.at("type").string() == "Precompiled") steps["normalizer"] = step.value();
    }
  }
  return JsonView::parse(steps.dump(), file.origin());
}

/// "fix_mistral_regex" counts for a large vocabulary, unless config.json rules the fault out.
bool fixes_mistral_regex(const JsonView& file, const TokenizerConfig& config) {
  constexpr size_t kLargeVocabulary = 100'000;
  if (!config.settings.boolean_or("fix_mistral_regex", false) || !config.model_config) return false;
  if (file.at("model").at("vocab").value().size() <= kLargeVocabulary) return false;
  const std::string version = config.model_config->string_or("transformers_version", "");
  const std::string type = config.model_config->string_or("model_type", "mistral");
  return version.empty() ||
         (parse_integer(split(version, '.').front()) < 5 &&
          std::ranges::count(split("ministral mistral mistral3 pixtral voxtral", ' '), type) > 0);
}

JsonView with_mistral_regex(const JsonView& stage) {
  constexpr std::string_view kWords =
      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
      R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  if (stage.at("type").string() != "Sequence" || stage.at("pretokenizers").items().empty()) {
    refuse_unsupported(stage, "is not the Sequence that \"fix_mistral_regex\" is meant for",
                       "remove that key from tokenizer_config.json");
  }
  Json fixed = stage.value();
  fixed["pretokenizers"][0] = {{"type", "Split"}, {"pattern", {{"Regex", kWords}}}, {"behavior", "Isolated"}};
  return JsonView::parse(dump_json(fixed), stage.origin());
}

}  // namespace

TokenizerDefinition::TokenizerDefinition(const fs::path& folder)
    : file(read_file(folder)),
      config(folder, padding_token(file)),
      implementation(fits_vocabulary(config.implementation, file) ? config.implementation
                                                                  : TokenizerClass::plain()),
      steps(steps_of(implementation, file, config)),
      pre_tokenizer(steps.find("pre_tokenizer")) {
  if (pre_tokenizer && fixes_mistral_regex(file, config)) pre_tokenizer = with_mistral_regex(*pre_tokenizer);
}

}  // namespace bitfold
