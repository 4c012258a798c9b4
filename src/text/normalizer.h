#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json_view.h"

namespace bitfold {

/// The "normalizer" of tokenizer.json: rewrites text before it is cut into words.
class Normalizer {
 public:
  using Step = std::function<std::string(std::string_view text)>;

  explicit Normalizer(const std::optional<JsonView>& stage);

  std::string apply(std::string_view text) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace bitfold
