#include "base/files/side_file_names.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/strings.h"

namespace bitfold {
namespace {

constexpr std::array kConfigs = {"config.json",
                                 "generation_config.json",
                                 "preprocessor_config.json",
                                 "processor_config.json",
                                 "video_preprocessor_config.json",
                                 "audio_tokenizer_config.json",
                                 "chat_template.jinja",
                                 "chat_template.json",
                                 "modules.json",
                                 "config_sentence_transformers.json",
                                 "sentence_*_config.json"};

constexpr std::array kTokenizerFiles = {"tokenizer.json",
                                        "tokenizer.[0-9]*.json",
                                        "tokenizer_config.json",
                                        "special_tokens_map.json",
                                        "added_tokens.json",
                                        "vocab.json",
                                        "vocab.txt",
                                        "merges.txt",
                                        "tokenizer.model",
                                        "tokenizer.model.v[0-9]*",
                                        "spiece.model",
                                        "sentencepiece*.model",
                                        "spm.model",
                                        "spm_char.model",
                                        "source.spm",
                                        "target.spm",
                                        "target_vocab.json",
                                        "vocab-src.json",
                                        "vocab-tgt.json",
                                        "entity_vocab.json",
                                        "bpe.codes",
                                        "dict.txt",
                                        "emoji.json",
                                        "normalizer.json",
                                        "byte_maps.json",
                                        "prophetnet.tokenizer",
                                        "word_shape.json",
                                        "word_pronunciation.json",
                                        "tekken.json",
                                        "tiktoken.model",
                                        "*.tiktoken"};

constexpr std::array kModuleFiles = {"config.json", "*_config.json", "model.safetensors",
                                     "pytorch_model.bin"};

// These two are in lower case, and match any case.
constexpr std::array kDocuments = {"readme",
                                   "readme.*",
                                   "readme[_-]??.*",
                                   "readme[_-]??[_-]??.*",
                                   "model[_-]card*",
                                   "*licen[cs]e*",
                                   "copying*",
                                   "copyright*",
                                   "notice",
                                   "notice.*",
                                   "*notices*",
                                   "*third*party*notice*",
                                   "*use[ _-]policy*",
                                   "*terms[ _-]of[ _-]*",
                                   "eula*",
                                   "patents*",
                                   "authors*",
                                   "citation*"};
// A licence is often named for its kind, as in LICENSE.MIT or LICENSE-APACHE-2.0.
constexpr std::array kDocumentEndings = {
    "",        ".txt", ".md",  ".rst",     ".pdf",   ".htm",    ".html",  ".docx",    ".cff", ".bib",
    ".[0-9]*", ".mit", ".bsd", ".apache*", ".*gpl*", ".lesser", ".model", ".weights", ".code"};

bool matches(const std::string& name, std::span<const char* const> patterns) {
  return std::ranges::any_of(patterns, [&](const char* pattern) { return glob_match(pattern, name); });
}

bool is_hidden(const fs::path& file) {
  return std::ranges::any_of(file, [](const fs::path& part) { return part.string().starts_with('.'); });
}

bool is_loader_file(const std::string& name) {
  return matches(name, kConfigs) || matches(name, kTokenizerFiles);
}

}  // namespace

bool is_document(const fs::path& file) {
  const fs::path lower = ascii_lower(file.string());
  const bool named = lower.has_parent_path() ? glob_match("licen[cs]es", lower.parent_path())
                                             : matches(lower, kDocuments) && !contains(lower.string(), "key");
  return named && !is_hidden(file) && matches(lower.extension(), kDocumentEndings);
}

bool is_module_file(const fs::path& file) {
  return !is_hidden(file) && (matches(file.filename(), kModuleFiles) || is_loader_file(file.filename()));
}

bool is_side_file(const fs::path& file) {
  if (is_hidden(file)) return false;
  if (is_document(file)) return true;
  const std::string folder = file.parent_path();
  if (folder.empty()) return is_loader_file(file) || file.extension() == ".py";
  if (folder == "additional_chat_templates") return file.extension() == ".jinja";
  if (folder == "custom_generate") return file.extension() == ".py" || file.filename() == "requirements.txt";
  return glob_match("[0-9]_[A-Z]*", folder) && is_module_file(file);
}

}  // namespace bitfold
