#include "formats/orbitquant/choices.h"

namespace bitfold::orbitquant {

Choices parse_choices(const std::string& preset, const Options& options) {
  const WidthChoices widths = parse_widths(options);
  refuse_preset(widths, "orbitquant", preset);
  Options settings = options;
  if (widths.budget) {
    for (const std::string& name : options.names()) {
      if (name == "--weight-bits" || name == "--rounding" || name.starts_with("--lowbit-"))
        options.fail(name, "that does not go with a budget", "leave one of them out");
    }
    if (!options.has("--activation-bits")) settings.add("--activation-bits", "8");  // they take no room
  }
  return {parse_config_options(preset, settings),
          options.choice("--layout", {"pretrained", "artifact"}) == "artifact", parse_rounding(options),
          parse_effort(options), widths.budget};
}

}  // namespace bitfold::orbitquant
