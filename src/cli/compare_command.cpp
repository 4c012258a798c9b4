#include <algorithm>
#include <array>
#include <map>

#include <fmt/core.h>

#include "api/requests.h"
#include "base/files/public_name.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "cli/command.h"
#include "containers/side_files/side_files.h"
#include "jobs/compare/compare_report.h"
#include "jobs/locate.h"
#include "jobs/output/output_file.h"

namespace bitfold::cli {
namespace {

constexpr std::array kUsualMethods = {"gguf:Q8_0",
                                      "gguf",
                                      "quanto:qint8",
                                      "quanto:qint4",
                                      "quanto:qint4 --rounding gptq",
                                      "orbitquant:w4a4",
                                      "orbitquant:w4a8",
                                      "orbitquant:w4a8 --rounding gptq",
                                      "slidesparse:2:8 --mode sparsegpt",
                                      "vptq --bits 4"};

/// Those of `specs` that were given, with no local path.
std::vector<std::string> public_words(const Options& options, const std::vector<OptionSpec>& specs) {
  std::vector<std::string> words;
  for (const OptionSpec& spec : specs) {
    for (const std::string& value : options.list(spec.name)) {
      words.push_back(spec.name);
      words.push_back(spec.value == "FILE"    ? fs::path(value).filename().string()
                      : spec.value == "MODEL" ? public_name(value)
                                              : value);
    }
  }
  return words;
}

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
  Candidate candidate{join(words, " "), parse_method(format, words.front(), options), parse_recipe(options)};
  std::vector<OptionSpec> amounts = calibration_options();
  std::erase_if(amounts, [](const OptionSpec& spec) { return spec.value == "FILE"; });
  candidate.options = {"--method"};
  for (const auto& more : {words, public_words(shared, recipe_options()), public_words(shared, amounts)})
    std::ranges::copy(more, std::back_inserter(candidate.options));
  return candidate;
}

/// Each method that is named alone is tried at each size.
std::vector<std::string> methods_of(const Options& options) {
  std::vector<std::string> named = options.list("--method");
  if (!options.has("--size")) {
    if (named.empty() && !options.has("--model")) named = {kUsualMethods.begin(), kUsualMethods.end()};
    return named;
  }
  const auto has_preset = [](const std::string& method) { return contains(split(method, ' ').front(), ":"); };
  if (std::ranges::all_of(named, has_preset)) named.insert(named.begin(), "gguf");
  std::vector<std::string> methods;
  for (const std::string& method : named) {
    if (has_preset(method)) {
      methods.push_back(method);
      continue;
    }
    for (const std::string& sizes : options.list("--size")) {
      for (const std::string_view size : split(sizes, ','))
        methods.push_back(fmt::format("{} --size {}", method, trim(size)));
    }
  }
  return methods;
}

std::vector<OptionSpec> own_options() {
  std::vector<OptionSpec> options = {
      {.name = "--size",
       .value = "SIZE,...",
       .help = "A row at each of these, for gguf or for each method with no preset",
       .repeatable = true},
      {.name = "--method",
       .value = "M[:PRESET]",
       .help = "A row, with any options of its own inside quotes: 'quanto:qint4 --effort normal' (default: "
               "ten usual choices)",
       .repeatable = true},
      {.name = "--model",
       .value = "MODEL",
       .help = "A row for a checkpoint or a GGUF that exists already",
       .repeatable = true}};
  for (const auto& more : {scored_text_options(), calibration_options(), recipe_options()}) {
    std::ranges::copy(more, std::back_inserter(options));
  }
  return options;
}

void run_compare(const Options& options, Console& console) {
  CompareRequest request{.text = scored_text(options), .calibration = calibration_request(options)};
  for (const std::string& method : methods_of(options))
    request.candidates.push_back(parse_candidate(method, options));
  const RuntimeOptions machine = runtime_options(options);
  const std::string model = *options.text("SOURCE");
  request.source = locate_model(model, Need::Weights, console);
  std::map<std::string, size_t> namesakes;
  for (const std::string& path : options.list("--model")) {
    std::string name = public_name(path);
    if (const size_t count = ++namesakes[name]; count > 1) name += fmt::format(" ({})", count);
    request.candidates.push_back({.name = name, .existing = locate_model(path, Need::Weights, console)});
  }

  std::optional<OutputFile> page;
  if (const auto path = options.text("--html")) {
    std::vector<fs::path> inputs;
    for (const std::optional<fs::path>& text : {request.text.file, request.calibration.file}) {
      if (text) inputs.push_back(*text);
    }
    for (const Candidate& candidate : request.candidates) {
      if (!candidate.existing) continue;
      const Checkpoint existing(*candidate.existing);
      std::ranges::copy(SideFiles(existing, {}, {}).with_weights(existing), std::back_inserter(inputs));
    }
    page.emplace(Destination(*path, options.has("--force")), Checkpoint(request.source), inputs,
                 CompareReport::is_page)
        .begin();
  }
  const CompareResult result = compare(request, machine, console);

  CompareReport report{model, request, result, "bitfold compare " + shell_word(public_name(model))};
  for (const std::string& word : public_words(options, own_options()))
    report.command += ' ' + shell_word(word);
  print_result(options, report.json(), report.text());
  if (page) {
    File(page->draft(), File::Mode::Write).write_at(0, std::as_bytes(std::span<const char>(report.html())));
    page->commit();
  }
  if (std::ranges::count(result.rows, "", &CompareRow::failure) == 1) {
    throw Error(model, "no row could be measured", "see each row for the reason");
  }
}

}  // namespace

Command compare_command() {
  std::vector<OptionSpec> options = own_options();
  options.insert(options.end(), {model_argument("SOURCE"),
                                 {"--html", "FILE", "Also write a self-contained page with charts"},
                                 {"--force", "", "Replace that FILE even if it is not an earlier page"}});
  return {"compare",
          "Measure the size, quality and speed of several methods on one model",
          "bitfold compare HuggingFaceTB/SmolLM2-135M-Instruct --size 85MB,100MB,120MB --html report.html",
          {{"Options", options}, machine_options()},
          run_compare};
}

}  // namespace bitfold::cli
