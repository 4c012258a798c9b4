#include "formats/effort.h"

#include <array>

#include "base/unsupported.h"
#include "model/describe.h"

namespace bitfold {
namespace {

/// Why not, if it cannot.
std::optional<std::string> obstacle_to_writing(const Checkpoint& source) try {
  if (source.config() && describe_model(source).head.is_promised) return std::nullopt;
  return source.config() ? "it has no head with which to write a text; --calibration FILE gives one"
                         : "it has no config.json";
} catch (const Unsupported&) {
  return "bitfold does not run it";
}

}  // namespace

OptionSpec effort_option() {
  return {"--effort", "LEVEL", "none, or quick, which calibrates (default: quick below 8 bits)"};
}

std::optional<Effort> parse_effort(const Options& options) {
  return options.enumerator<Effort>("--effort", std::array{"none", "quick"});
}

Effort choose_effort(std::optional<Effort> asked, bool would_pay, const Checkpoint& source,
                     const Recipe& recipe, Description& description) {
  if (asked) return *asked;
  if (recipe.has_text) return Effort::Quick;
  if (!would_pay) return Effort::None;
  const std::optional<std::string> obstacle = obstacle_to_writing(source);
  if (obstacle) description.notes.push_back("The model was not calibrated, since " + *obstacle + ".");
  return obstacle ? Effort::None : Effort::Quick;
}

}  // namespace bitfold
