#pragma once

#include <limits>
#include <map>
#include <string>
#include <vector>

#include "base/json/json_view.h"
#include "text/tokenizer.h"

namespace bitfold::server {

/// Turns a text into the tokens that are embedded, as sentence-transformers does: it puts a prompt first, may
/// lower the case, and truncates. A model with no modules.json gets none of that.
class EmbeddingInput {
 public:
  /// Keeps a reference to `tokenizer`. Throws Unsupported, by name, for a setting that is not implemented.
  EmbeddingInput(const fs::path& folder, const Tokenizer& tokenizer);

  /// By name.
  const std::map<std::string, std::string>& prompts() const { return prompts_; }
  const std::string& default_prompt() const { return default_prompt_; }
  /// A longer text is cut to this many tokens.
  size_t max_tokens() const { return max_tokens_; }

  std::vector<Token> encode(std::string_view prompt, std::string_view text) const;
  /// How many of a text's first tokens count as its prompt.
  size_t length_of(std::string_view prompt) const;

 private:
  void read_prompts(const JsonView& config);
  void read_limits(const fs::path& folder, const JsonView& config);
  std::string in_lower_case(std::string_view text) const;

  const Tokenizer& tokenizer_;
  std::map<std::string, std::string> prompts_ = {{"document", ""}, {"query", ""}};
  std::string default_prompt_;
  size_t max_tokens_ = std::numeric_limits<size_t>::max();
  bool truncates_left_ = false;
  bool lowers_case_ = false;
};

}  // namespace bitfold::server
