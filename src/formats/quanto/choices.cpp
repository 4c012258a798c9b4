#include "formats/quanto/choices.h"

#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold::quanto {

Choices parse_choices(const std::string& preset, const Options& options) {
  Choices choices{.rounding = parse_rounding(options),
                  .quantizes_head = options.has("--quantize-head"),
                  .effort = parse_effort(options),
                  .widths = parse_widths(options, weight_type_names())};
  refuse_preset(choices.widths, "quanto", preset);
  for (const char* name : {"--weights", "--activations", "--optimizer", "--rounding"}) {
    if (choices.widths.budget && options.has(name))
      options.fail(name, "that does not go with a budget", "leave one of them out");
  }
  if (!preset.empty()) {
    if (find_type(preset) == nullptr) {
      throw UsageError("--method quanto:" + preset, "there is no such preset",
                       "use one of: " + join(weight_type_names()));
    }
    choices.weights = find_type(preset);
  }
  if (const auto name = options.choice("--weights", weight_type_names())) choices.weights = find_type(*name);
  if (const auto name = options.choice("--activations", activation_type_names()))
    choices.activations = find_type(*name);
  choices.optimizer = options.enumerator<Optimizer>("--optimizer", kOptimizerNames);
  if (choices.optimizer && choices.rounding == Rounding::Gptq) {
    options.fail("--optimizer", "--rounding gptq chooses its own scales", "leave one of them out");
  }
  if (choices.effort >= Effort::Normal && options.text("--activations").value_or("none") != "none") {
    options.fail("--effort", "that does not go with --activations", "use --effort quick");
  }
  return choices;
}

}  // namespace bitfold::quanto
