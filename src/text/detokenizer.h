#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json_view.h"

namespace bitfold {

/// The "decoder" of tokenizer.json, run one token at a time. It has state: copy it for each text.
class Detokenizer {
 public:
  /// Takes and gives valid UTF-8. `last` asks for whatever the step still holds.
  using Step = std::function<std::string(std::string_view piece, bool last)>;

  /// With `continues_text`, the steps that treat the start of a text specially never see one.
  Detokenizer(const std::optional<JsonView>& stage, bool continues_text);

  std::string push(std::string_view spelling) { return run(spelling, false); }
  std::string finish() { return run({}, true); }

  /// One token on its own, without replacing the parts of characters.
  std::string bytes_of(std::string_view spelling) const;

 private:
  std::string run(std::string_view spelling, bool last);

  std::vector<Step> steps_;
};

}  // namespace bitfold
