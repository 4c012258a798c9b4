#include "cli/command.h"

#include "base/json.h"
#include "bitfold/error.h"

namespace bitfold::cli {

OptionSpec model_argument(std::string name) {
  return {.name = std::move(name),
          .help = "A folder, a .safetensors file, or a Hub name (org/name[@revision])",
          .required = true};
}

OptionGroup machine_options() {
  return {"Machine",
          {{"--threads", "N", "Threads to use (default: every available core)"},
           {"--isa", "NAME",
            "Instruction set: portable, avx2, avx512 or neon (default: the best; see `bitfold info`)"},
           {"--device", "NAME", "cpu (default) or cuda"}}};
}

OptionGroup inference_options() {
  OptionGroup group = machine_options();
  group.options.push_back({"--exact", "", "Run the format's float32 definition, not the tuned kernels"});
  group.options.push_back(
      {"--activation-bits", "N",
       "Overrule the file: 2, 3, 4, 6, 8 or 16 bits for orbitquant; 8 or 16 for slidesparse"});
  return group;
}

RuntimeOptions inference_runtime_options(const Options& options) {
  constexpr int64_t kMaxThreads = 1024;
  RuntimeOptions runtime;
  runtime.threads = options.integer("--threads", 1, kMaxThreads).value_or(0);
  if (const auto isa = options.choice("--isa", {"portable", "avx2", "avx512", "neon"})) {
    runtime.isa = require_isa(*isa);
  }
  if (options.choice("--device", {"cpu", "cuda"}) == "cuda") runtime.device = Device::Cuda;
  runtime.exact = options.has("--exact");
  runtime.activation_bits = options.integer("--activation-bits", 1);
  return runtime;
}

RuntimeOptions runtime_options(const Options& options) {
  const RuntimeOptions runtime = inference_runtime_options(options);
  if (runtime.device == Device::Cpu) return runtime;
  throw UsageError("--device cuda", "this command works only on the CPU",
                   "leave the option out: it is for the commands that only run a model");
}

void print_result(const Options& options, const Json& json, std::string_view text) {
  Console::print(options.has("--json") ? dump_json(json) + '\n' : std::string(text));
}

}  // namespace bitfold::cli
