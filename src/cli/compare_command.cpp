#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "api/requests.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "cli/command.h"
#include "jobs/compare/compare_report.h"
#include "jobs/locate.h"
#include "jobs/output/output_file.h"

namespace bitfold::cli {
namespace {

constexpr std::array kUsualMethods = {"quanto:qint8",
                                      "quanto:qint4",
                                      "quanto:qint4 --rounding gptq",
                                      "orbitquant:w4a4",
                                      "orbitquant:w4a8",
                                      "orbitquant:w4a8 --rounding gptq",
                                      "slidesparse:2:8 --mode sparsegpt",
                                      "vptq --bits 4"};

/// From what would follow `--method` in a call of `compress`: "quanto:qint4 --rounding gptq".
Candidate parse_candidate(const std::string& text, const Options& shared) {
  std::vector<std::string> words;
  for (const std::string_view word : split(text, ' ')) {
    if (!word.empty()) words.emplace_back(word);
  }
  const Format& format = format_of(words.empty() ? "" : words.front());
  std::vector<OptionSpec> specs = format.info().options;
  std::ranges::copy(recipe_options(), std::back_inserter(specs));

  Options options;
  for (const OptionSpec& spec : recipe_options()) {
    for (const std::string& value : shared.list(spec.name)) options.add(spec.name, value);
  }
  const std::string subject = fmt::format("--method '{}'", text);
  for (size_t i = 1; i < words.size(); ++i) {
    const size_t equals = words[i].find('=');
    const std::string name = words[i].substr(0, equals);
    const auto spec = std::ranges::find(specs, name, &OptionSpec::name);
    if (spec == specs.end() || (spec->value.empty() && equals != std::string::npos)) {
      throw UsageError(subject, fmt::format("{} is not an option of {}", words[i], format.info().name),
                       "see `bitfold compress --help`");
    }
    if (spec->value.empty() || equals != std::string::npos) {
      options.add(name, spec->value.empty() ? "" : words[i].substr(equals + 1));
    } else if (++i < words.size()) {
      options.add(name, words[i]);
    } else {
      throw UsageError(subject, name + " has no value", "put one after it, inside the quotes");
    }
  }
  return {join(words, " "), parse_method(format, words.front(), options), parse_recipe(options)};
}

void run_compare(const Options& options, Console& console) {
  CompareRequest request{.text = scored_text(options), .calibration = calibration_request(options)};
  std::vector<std::string> methods = options.list("--method");
  if (methods.empty()) methods = {kUsualMethods.begin(), kUsualMethods.end()};
  for (const std::string& method : methods) request.candidates.push_back(parse_candidate(method, options));
  const RuntimeOptions machine = runtime_options(options);
  const std::string model = *options.text("SOURCE");
  request.source = locate_model(model, Need::Weights, console);

  std::optional<OutputFile> page;
  if (const auto path = options.text("--html")) {
    std::vector<fs::path> texts = {request.text.file};
    if (request.calibration.file) texts.push_back(*request.calibration.file);
    page.emplace(Destination(*path, options.has("--force")), Checkpoint(request.source), texts,
                 CompareReport::is_page)
        .begin();
  }
  const CompareResult result = compare(request, machine, console);

  const CompareReport report{model, request, result};
  print_result(options, report.json(), report.text());
  if (page) {
    File(page->draft(), File::Mode::Write).write_at(0, std::as_bytes(std::span<const char>(report.html())));
    page->commit();
  }
  if (std::ranges::count(result.rows, "", &CompareRow::failure) == 1) {
    throw Error(model, "no method could compress it", "see each row for the reason");
  }
}

}  // namespace

Command compare_command() {
  std::vector<OptionSpec> options = {
      model_argument("SOURCE"),
      {.name = "--method",
       .value = "M[:PRESET]",
       .help =
           "A row, with any options of its own inside quotes: 'quanto:qint4 --rounding gptq' (default: eight "
           "usual choices)",
       .repeatable = true},
      {"--html", "FILE", "Also write a self-contained page with charts"},
      {"--force", "", "Replace that FILE even if it is not an earlier page"}};
  for (const auto& more : {scored_text_options(), calibration_options(), recipe_options()}) {
    std::ranges::copy(more, std::back_inserter(options));
  }
  return {"compare",
          "Measure the size, quality and speed of several methods on one model",
          "bitfold compare HuggingFaceTB/SmolLM2-135M-Instruct --text LICENSE --method quanto --method "
          "orbitquant:w4a8",
          {{"Options", options}, machine_options()},
          run_compare};
}

}  // namespace bitfold::cli
