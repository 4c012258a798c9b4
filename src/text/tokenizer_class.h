// transformers does not always run the steps that tokenizer.json lists. Most of its tokenizer classes take
// only the vocabulary, the merges and the post-processor from that file, and bring the rest themselves.
#pragma once

#include <optional>
#include <string_view>

#include "base/json/json_view.h"

namespace bitfold {

struct TokenizerClass {
  /// What the class itself puts around a text, in place of the file's post-processor.
  enum class Frame { AsInFile, Nothing, Bos, ClsAndSep, BosAndEos };

  /// The one that runs tokenizer.json as it is.
  static const TokenizerClass& plain();

  std::string_view name;
  /// The special tokens that it has unless a file says otherwise, as a JSON object.
  std::string_view default_tokens = "{}";
  /// Its "model" options and its stages, as tokenizer.json would spell them. Null if it runs the file's. An
  /// "unk_token" among the options stands for the config's, and a "normalizer" of "Precompiled" for the
  /// file's step of that type.
  Json (*steps)(const JsonView& settings) = nullptr;
  bool is_byte_level = false;
  Frame frame = Frame::AsInFile;
  /// Whether its special tokens lose flags such as `lstrip`.
  bool resets_flags = false;
};

/// The class that `AutoTokenizer` picks, given tokenizer_config.json and config.json. Refuses an unknown one.
const TokenizerClass& tokenizer_class(const JsonView& settings, const std::optional<JsonView>& model_config);

}  // namespace bitfold
