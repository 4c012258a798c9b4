#include <algorithm>

#include <fmt/core.h>

#include "base/json.h"
#include "bitfold/error.h"
#include "cli/command.h"
#include "cli/table.h"
#include "jobs/locate.h"
#include "jobs/verify.h"

namespace bitfold::cli {
namespace {

Json verification_json(const Verification& result) {
  Json layers = Json::array();
  for (const auto& [name, error] : result.errors) {
    layers.push_back({{"name", name}, {"relative_error", error}});
  }
  return {{"ok", result.problems.empty()},
          {"problems", result.problems},
          {"method", result.method ? Json(*result.method) : Json()},
          {"module_count", result.module_count},
          {"tensor_count", result.tensor_count},
          {"checksum_count", result.checksum_count},
          {"notes", result.notes},
          {"layers", layers}};
}

std::string ranking_text(const std::vector<WeightError>& errors) {
  constexpr size_t kShown = 15;
  const auto percent = [](const WeightError& error) {
    return fmt::format("{:.2f}%", 100 * error.relative_error);
  };
  std::vector<TableRow> rows = {{"furthest from the source", "relative error"}};
  for (size_t i = 0; i < std::min(kShown, errors.size()); ++i) {
    rows.push_back({errors[i].name, percent(errors[i])});
  }
  if (errors.size() > kShown) {
    rows.push_back({fmt::format("the median of all {}, which --json lists", errors.size()),
                    percent(errors[errors.size() / 2])});
  }
  return format_table(rows, "lr") + '\n';
}

std::string verification_text(const Verification& result) {
  std::string text = result.errors.empty() ? "" : ranking_text(result.errors);
  for (const std::string& problem : result.problems) text += problem + '\n';
  if (result.problems.empty()) {
    text += fmt::format("ok: {}; {} compressed modules, {} tensors and {} checksums were checked\n",
                        *result.method, result.module_count, result.tensor_count, result.checksum_count);
  }
  for (const std::string& note : result.notes) text += note + '\n';
  return text;
}

void run_verify(const Options& options, Console& console) {
  Runtime runtime(runtime_options(options));
  const std::string name = *options.text("PATH");
  const fs::path path = locate_model(name, Need::Weights, console);
  std::optional<fs::path> source;
  if (const auto dense = options.text("--source")) source = locate_model(*dense, Need::Weights, console);

  const Verification result = verify(path, source, runtime, console);
  print_result(options, verification_json(result), verification_text(result));
  if (const size_t count = result.problems.size(); count > 0) {
    throw Error(name, fmt::format("it has {} problem{}", count, count == 1 ? "" : "s"), "see the list");
  }
}

}  // namespace

Command verify_command() {
  return {"verify",
          "Check a checkpoint against its manifest and its format's rules",
          "bitfold verify smol-qint8 --source HuggingFaceTB/SmolLM2-135M-Instruct",
          {{"Options",
            {model_argument("PATH"),
             {"--source", "DENSE", "Also rank the layers by their error against this model"}}},
           machine_options()},
          run_verify};
}

}  // namespace bitfold::cli
