#include "cli/command.h"

#include "base/json/json.h"

namespace bitfold::cli {

OptionSpec model_argument(std::string name) {
  return {.name = std::move(name),
          .help = "A folder, a .safetensors or .gguf file, or a Hub name (org/name[@revision])",
          .required = true};
}

void print_result(const Options& options, const Json& json, std::string_view text) {
  Console::print(options.has("--json") ? dump_json(json) + '\n' : std::string(text));
}

}  // namespace bitfold::cli
