#include "formats/format.h"

namespace bitfold {

Method::Method(const Format& chosen, const std::string& preset, const Options& options)
    : format(&chosen),
      spelling{chosen.info().name, preset},
      plan(chosen.configure(preset, options)),
      effort(parse_effort(options)) {
  for (const OptionSpec& spec : chosen.info().options) {
    for (const std::string& value : options.list(spec.name))
      spelling.insert(spelling.end(), {spec.name, value});
  }
}

}  // namespace bitfold
