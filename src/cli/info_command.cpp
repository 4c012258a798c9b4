#include <fmt/core.h>

#include "base/json.h"
#include "base/strings.h"
#include "bitfold/version.h"
#include "cli/command.h"
#include "cli/table.h"
#include "formats/registry.h"

namespace bitfold::cli {
namespace {

void run_info(const Options& options, Console& /*console*/) {
  const Runtime runtime(runtime_options(options));
  std::vector<std::string> isas;
  for (const Isa isa : available_isas()) isas.emplace_back(isa_name(isa));
  const std::vector<std::string> devices = {"cpu"};

  std::vector<TableRow> rows = {
      {"version", std::string(version())},
      {"instruction set", fmt::format("{} (of {})", isa_name(runtime.isa), join(isas))},
      {"threads", std::to_string(runtime.pool.size())},
      {"devices", join(devices)}};
  std::vector<std::string> methods;
  for (const Format* format : all_formats()) {
    const MethodInfo& method = format->info();
    const std::string presets = method.presets.empty() ? "read only" : join(method.presets);
    rows.push_back({methods.empty() ? "methods" : "", fmt::format("{} ({})", method.name, presets)});
    methods.push_back(method.name);
  }
  print_result(options,
               {{"version", version()},
                {"isa", isa_name(runtime.isa)},
                {"isas", isas},
                {"threads", runtime.pool.size()},
                {"devices", devices},
                {"methods", methods}},
               format_table(rows));
}

}  // namespace

Command info_command() {
  return {"info",
          "Show the version, instruction sets, devices and methods",
          "bitfold info --json",
          {machine_options()},
          run_info};
}

}  // namespace bitfold::cli
