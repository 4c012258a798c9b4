#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "text/added_token.h"
#include "text/tokenizer_class.h"

namespace bitfold {

/// What a folder says of its tokenizer outside tokenizer.json, put together as transformers does it: from the
/// class's defaults, tokenizer_config.json, and the older special_tokens_map.json and added_tokens.json.
struct TokenizerConfig {
  /// `pad_token` serves if nothing else speaks of one.
  explicit TokenizerConfig(const fs::path& folder, const std::optional<JsonView>& pad_token = {});

  const AddedToken* named(std::string_view role) const;
  /// Whether tokenizer_config.json is from before "added_tokens_decoder", so that the older files count.
  bool is_legacy() const { return !settings.has("added_tokens_decoder"); }

  /// tokenizer_config.json, or an empty object.
  JsonView settings;
  std::optional<JsonView> model_config;
  const TokenizerClass& implementation;
  /// Special tokens by their role, such as "eos_token", in the order in which they are added.
  std::vector<std::pair<std::string, AddedToken>> named_tokens;
  /// Special tokens with no role.
  std::vector<AddedToken> extra_tokens;
  /// Those of "added_tokens_decoder" or of added_tokens.json, by the id that they claim.
  std::map<int64_t, AddedToken> numbered_tokens;
  /// All that are named or listed as special, even in a list that transformers passes over.
  std::set<std::string, std::less<>> reserved;
};

}  // namespace bitfold
