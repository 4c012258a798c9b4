#include "formats/effort.h"

#include <array>

#include "bitfold/error.h"
#include "containers/container.h"
#include "model/describe.h"

namespace bitfold {
namespace {

/// Why not, if it cannot.
std::optional<std::string> obstacle_to_calibration(const Checkpoint& source) try {
  if (!source.config()) return "it has no config.json";
  if (describe_model(source).head.is_promised || has_side_file(source.folder(), "tokenizer.json"))
    return std::nullopt;
  return "it has neither a head with which to write a text, nor a tokenizer with which to read one";
} catch (const Error&) {
  return "bitfold does not run it";
}

}  // namespace

OptionSpec effort_option() {
  return {"--effort", "LEVEL", "none, quick, normal or best: each takes longer, and loses less"};
}
std::optional<Effort> parse_effort(const Options& options) {
  return options.enumerator<Effort>("--effort", std::array{"none", "quick", "normal", "best"});
}

Effort choose_effort(std::optional<Effort> asked, bool would_pay, const Checkpoint& source,
                     const Recipe& recipe, Description& description) {
  if (asked) return *asked;
  if (recipe.has_text) return Effort::Normal;
  if (!would_pay) return Effort::None;
  const std::optional<std::string> obstacle = obstacle_to_calibration(source);
  if (obstacle) description.notes.push_back("The model was not calibrated, since " + *obstacle + ".");
  return obstacle ? Effort::None : Effort::Normal;
}

void suggest_effort(const Checkpoint& source, Description& description) {
  if (obstacle_to_calibration(source)) return;
  description.notes.emplace_back("--effort normal loses much less in the same bytes, and takes minutes.");
}

}  // namespace bitfold
