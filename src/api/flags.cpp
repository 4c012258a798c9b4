#include "api/flags.h"

#include <algorithm>

#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {

Options checked_options(const Flags& flags, const std::vector<OptionGroup>& accepted) {
  std::vector<OptionSpec> specs;
  for (const OptionGroup& group : accepted) std::ranges::copy(group.options, std::back_inserter(specs));

  Options options;
  for (const auto& [name, value] : flags) {
    const auto spec = std::ranges::find(specs, name, &OptionSpec::name);
    if (spec == specs.end()) {
      std::vector<std::string> names(specs.size());
      std::ranges::transform(specs, names.begin(), &OptionSpec::name);
      throw UsageError(name, "there is no such option here", "use one of: " + join(names));
    }
    if (spec->value.empty() && !value.empty()) throw UsageError(name, "it is a switch", "give it no value");
    if (options.has(name) && !spec->repeatable) throw UsageError(name, "it is given twice", "give it once");
    options.add(name, value);
  }
  return options;
}

}  // namespace bitfold
