#include "text/tokenizer_config.h"

#include <algorithm>
#include <array>

#include "base/strings.h"
#include "base/unsupported.h"
#include "containers/container.h"
#include "text/steps.h"

namespace bitfold {
namespace {

constexpr auto kUsualRoles = std::to_array<std::string_view>(
    {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"});
constexpr std::string_view kExtras = "extra_special_tokens";
constexpr std::string_view kOlderExtras = "additional_special_tokens";

JsonView read_or_empty(const fs::path& path) {
  return JsonView::read_if_present(path).value_or(JsonView::parse("{}", path.string()));
}

/// Tokens by role. The usual roles come first; the others keep the place where they were first set.
class Roles {
 public:
  Roles() {
    for (const std::string_view role : kUsualRoles) place_of(std::string(role));
  }

  /// Null takes the token away. A key such as "add_bos_token" holds none.
  void set(const std::string& role, const JsonView& token) {
    if (token.is_null()) place_of(role).reset();
    if (token.is_string() || token.is_object()) place_of(role) = AddedToken::read(token, /*is_special=*/true);
  }

  void set_keys_of(const JsonView& file) {
    for (const auto& [key, token] : file.members()) {
      if (key.ends_with("_token")) set(key, token);
    }
  }

  void set_extras_of(const JsonView& file) {
    const auto extras = file.find(kExtras);
    if (!extras || !extras->is_object()) return;
    for (const auto& [role, token] : extras->members()) set(role, token);
  }

  std::vector<std::pair<std::string, AddedToken>> in_order() const {
    std::vector<std::pair<std::string, AddedToken>> named;
    for (const auto& [role, token] : tokens_) {
      if (token) named.emplace_back(role, *token);
    }
    return named;
  }

 private:
  std::optional<AddedToken>& place_of(const std::string& role) {
    const auto [entry, is_new] = places_.emplace(role, tokens_.size());
    if (is_new) tokens_.emplace_back(role, std::nullopt);
    return tokens_[entry->second].second;
  }

  std::vector<std::pair<std::string, std::optional<AddedToken>>> tokens_;
  std::map<std::string, size_t> places_;
};

std::vector<AddedToken> listed_tokens(const JsonView& file, std::string_view key) {
  std::vector<AddedToken> tokens;
  if (const auto list = file.find(key); list && list->is_array()) {
    for (const JsonView& token : list->items()) tokens.push_back(AddedToken::read(token));
  }
  return tokens;
}

bool is_list(const JsonView& file, std::string_view key) { return file.has(key) && file.at(key).is_array(); }

std::map<int64_t, AddedToken> read_decoder(const JsonView& decoder) {
  std::map<int64_t, AddedToken> tokens;
  for (const auto& [key, token] : decoder.members()) {
    const auto id = parse_integer(key);
    if (!id) token.fail("should be named by a token id", kRepairFix);
    tokens[*id] = AddedToken::read(token);
  }
  return tokens;
}

/// added_tokens.json gives no flags: a token is special if it has been declared so by now.
std::map<int64_t, AddedToken> read_added_tokens_file(const JsonView& file, const TokenizerConfig& so_far) {
  std::set<std::string_view> declared;
  for (const std::string_view role : kUsualRoles) {
    if (const AddedToken* token = so_far.named(role)) declared.insert(token->content);
  }
  for (const AddedToken& token : so_far.extra_tokens) declared.insert(token.content);
  std::map<int64_t, AddedToken> tokens;
  for (const auto& [content, id] : file.members()) {
    const bool special = declared.contains(content);
    tokens[id.integer()] = {.content = content, .special = special, .normalized = !special};
  }
  return tokens;
}

void refuse_what_is_not_followed(const JsonView& settings) {
  if (const auto files = settings.find("fast_tokenizer_files")) {
    refuse_unsupported(*files, "picks a file by the version of transformers, which is not supported",
                       "copy the right file to tokenizer.json, and remove the key");
  }
  const auto forced =
      settings.find("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output");
  if (forced && forced->boolean() && settings.boolean_or("clean_up_tokenization_spaces", false)) {
    refuse_unsupported(*forced, "is not supported", "set it to false");
  }
}

}  // namespace

TokenizerConfig::TokenizerConfig(const fs::path& folder, const std::optional<JsonView>& pad_token)
    : settings(read_side_json(folder, "tokenizer_config.json")
                   .value_or(JsonView::parse("{}", (folder / "tokenizer_config.json").string()))),
      model_config(JsonView::read_if_present(folder / "config.json")),
      implementation(tokenizer_class(settings, model_config)) {
  refuse_what_is_not_followed(settings);
  const JsonView older =
      is_legacy() ? read_or_empty(folder / "special_tokens_map.json") : JsonView::parse("{}", "");

  Roles roles;
  if (pad_token) roles.set("pad_token", *pad_token);
  roles.set_keys_of(JsonView::parse(implementation.default_tokens, std::string(implementation.name)));
  roles.set_keys_of(settings);
  roles.set_keys_of(older);
  roles.set_extras_of(settings);
  roles.set_extras_of(older);
  named_tokens = roles.in_order();

  // A list under the older key counts only if the newer key has not taken its place.
  const bool has_newer_key = settings.has(kExtras) || settings.has_null(kExtras);
  const std::string_view key = has_newer_key ? kExtras : kOlderExtras;
  extra_tokens = listed_tokens(settings, key);
  std::ranges::move(listed_tokens(older, kExtras), std::back_inserter(extra_tokens));
  numbered_tokens = is_legacy() ? read_added_tokens_file(read_or_empty(folder / "added_tokens.json"), *this)
                                : read_decoder(settings.at("added_tokens_decoder"));
  if (!is_list(settings, key) && !settings.has_null(key) && !is_list(older, kExtras)) {
    extra_tokens = listed_tokens(older, kOlderExtras);
  }

  for (const auto& [role, token] : named_tokens) reserved.insert(token.content);
  for (const JsonView& file : {settings, older}) {
    for (const std::string_view list : {kExtras, kOlderExtras}) {
      for (const AddedToken& token : listed_tokens(file, list)) reserved.insert(token.content);
    }
  }
}

const AddedToken* TokenizerConfig::named(std::string_view role) const {
  const auto found = std::ranges::find(named_tokens, role, &decltype(named_tokens)::value_type::first);
  return found == named_tokens.end() ? nullptr : &found->second;
}

}  // namespace bitfold
