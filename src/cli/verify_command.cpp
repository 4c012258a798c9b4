#include <algorithm>

#include <fmt/core.h>

#include "api/reports.h"
#include "api/requests.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "base/table.h"
#include "bitfold/error.h"
#include "cli/command.h"

namespace bitfold::cli {
namespace {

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
  for (const std::string& note : result.notes) text += printable(note) + '\n';
  return text;
}

void run_verify(const Options& options, Console& console) {
  const std::string name = *options.text("PATH");
  const Verification result = verify_named(name, options, console);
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
          {{"Options", {model_argument("PATH"), source_option()}}, machine_options()},
          run_verify};
}

}  // namespace bitfold::cli
