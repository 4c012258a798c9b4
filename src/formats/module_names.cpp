#include "formats/module_names.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "checkpoint/modules.h"

namespace bitfold {

std::optional<std::string> known_spelling(const std::string& name,
                                          FunctionRef<bool(const std::string&)> is_known) {
  const std::string prefix = "model.";
  for (const std::string& spelling :
       {name, name.starts_with(prefix) ? name.substr(prefix.size()) : prefix + name}) {
    if (!spelling.empty() && is_known(spelling)) return spelling;
  }
  return std::nullopt;
}

void require_matched(std::vector<std::string> unmatched, const std::string& manifest,
                     const Checkpoint& source) {
  if (unmatched.empty()) return;
  std::ranges::sort(unmatched, precedes_in_model);
  throw Error(manifest,
              fmt::format("its settings differ by module, and {} lacks these: {}", source.path().string(),
                          join(unmatched)),
              "use the model that it was made for, or --method without --like");
}

std::string without_layer_numbers(std::string_view name) {
  std::vector<std::string> parts;
  for (const std::string_view part : split(name, '.')) parts.emplace_back(parse_integer(part) ? "*" : part);
  return join(parts, ".");
}

void note_what_stays_dense(const std::vector<std::string>& names, Description& description) {
  constexpr size_t kShown = 12;
  std::set<std::string> seen;
  std::vector<std::string> folded;
  for (const std::string& name : names) {
    const std::string pattern = without_layer_numbers(module_of_weight(name).value_or(name));
    if (seen.insert(pattern).second) folded.push_back(pattern);
  }
  if (!folded.empty()) {
    description.notes.push_back("These stay dense: " + abridged_list(folded, kShown) + ".");
  }
}

}  // namespace bitfold
