#include <fmt/core.h>

#include "backends/cuda/host/cuda_loader.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "base/table.h"
#include "bitfold/error.h"
#include "bitfold/version.h"
#include "cli/command.h"
#include "formats/registry.h"

namespace bitfold::cli {
namespace {

struct Gpu {
  bool usable;
  std::string description;  ///< or why there is none
};

Gpu find_gpu(ThreadPool& pool) try {
  const std::shared_ptr<device::Backend> backend = open_cuda(pool);
  const device::Properties gpu = backend->properties();
  return {true,
          fmt::format("{}, sm_{}, {}, {} cuSPARSELt", gpu.name, gpu.capability,
                      format_bytes(gpu.memory_bytes), backend->has_sparse_product() ? "with" : "without")};
} catch (const Error& error) {
  const std::string message = error.what();
  return {false, message.substr(message.find(": ") + 2)};
}

void run_info(const Options& options, Console& /*console*/) {
  Runtime runtime(inference_runtime_options(options));
  std::vector<std::string> isas;
  for (const Isa isa : available_isas()) isas.emplace_back(isa_name(isa));
  const Gpu gpu = find_gpu(runtime.pool);
  std::vector<std::string> devices = {"cpu"};
  if (gpu.usable) devices.emplace_back("cuda");

  std::vector<TableRow> rows = {
      {"version", std::string(version())},
      {"instruction set", fmt::format("{} (of {})", isa_name(runtime.isa), join(isas))},
      {"threads", std::to_string(runtime.pool.size())},
      {"devices", join(devices)},
      {"cuda", gpu.description}};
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
                {"cuda", gpu.description},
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
