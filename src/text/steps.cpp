#include "text/steps.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/strings.h"
#include "base/unsupported.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

constexpr size_t kMaxSteps = 256;
constexpr double kMaxGrowth = 1024;

void flatten(const JsonView& step, std::string_view list_key, std::vector<JsonView>& steps) {
  if (step.at("type").string() != "Sequence") return steps.push_back(step);
  for (const JsonView& item : step.at(list_key).items()) flatten(item, list_key, steps);
}

/// By what factor a step can lengthen a text, at worst. Normal forms do not compound, so they do not count.
double growth(const JsonView& step) {
  const std::string& type = step.at("type").string();
  const auto bytes = [](const JsonView& json) { return static_cast<double>(json.string().size()); };
  if (type == "ByteLevel") return 4;
  if (type == "Metaspace") return 8;
  if (type == "Prepend") return 1 + bytes(step.at("prepend"));
  if (type != "Replace") return 1;
  const double added = bytes(step.at("content"));
  const auto literal = step.at("pattern").find("String");
  return literal && bytes(*literal) > 0 ? std::max(1.0, added / bytes(*literal)) : 1 + added;
}

}  // namespace

std::vector<JsonView> read_steps(const std::optional<JsonView>& stage, std::string_view list_key) {
  std::vector<JsonView> steps;
  if (!stage) return steps;
  flatten(*stage, list_key, steps);
  constexpr std::string_view kFix = "check where the file came from";
  if (steps.size() > kMaxSteps) stage->fail(fmt::format("has more than {} steps", kMaxSteps), kFix);
  double total = 1;
  for (const JsonView& step : steps) total *= growth(step);
  if (total > kMaxGrowth) {
    stage->fail(fmt::format("could make a text over {:.0f} times longer", kMaxGrowth), kFix);
  }
  return steps;
}

void refuse_name(const JsonView& name, const std::vector<std::string>& supported) {
  refuse_unsupported(name, fmt::format("is {}, which is not supported", name.string()),
                     fmt::format("use a model whose tokenizer keeps to {}", join(supported)));
}

const std::string& read_character(const JsonView& json) {
  const std::string& text = json.string();
  if (text.empty() || text != first_character(text)) json.fail("should be one character", kRepairFix);
  return text;
}

Metaspace Metaspace::read(const JsonView& step) {
  static constexpr Named<Prepend> kSchemes[] = {
      {"always", Prepend::Always}, {"first", Prepend::First}, {"never", Prepend::Never}};
  const auto scheme = step.find("prepend_scheme");
  const Prepend older_spelling = step.boolean_or("add_prefix_space", true) ? Prepend::Always : Prepend::Never;
  return {read_character(step.at("replacement")), scheme ? look_up(*scheme, kSchemes) : older_spelling};
}

}  // namespace bitfold
