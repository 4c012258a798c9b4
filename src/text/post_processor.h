#pragma once

#include <optional>
#include <vector>

#include "base/json/json_view.h"
#include "text/token.h"

namespace bitfold {

/// The "post_processor" of tokenizer.json. For a single text, every kind comes down to tokens around it.
struct PostProcessor {
  std::vector<Token> prefix;
  std::vector<Token> suffix;

  static PostProcessor read(const std::optional<JsonView>& stage);
};

}  // namespace bitfold
