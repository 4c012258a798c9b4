#include "formats/module_names.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/core.h>

#include "architectures/families.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "containers/loaded_names.h"
#include "containers/modules.h"

namespace bitfold {
namespace {

void note_layer(std::string_view module, std::map<std::string, int64_t>& last_layers) {
  const std::string stack = stack_of(module);
  if (stack.empty()) return;
  int64_t& last = last_layers[stack];
  last = std::max(last, *parse_integer(split(module.substr(stack.size()), '.').front()));
}

}  // namespace

std::optional<std::string> known_spelling(const std::string& name,
                                          FunctionRef<bool(const std::string&)> is_known) {
  if (is_known(name)) return name;
  for (const Family& family : kFamilies) {
    std::string spelling = name.starts_with(family.prefix) ? name.substr(family.prefix.size())
                                                           : std::string(family.prefix) + name;
    if (!spelling.empty() && is_known(spelling)) return spelling;
  }
  // A multimodal model's text model, within it or by itself.
  constexpr auto kPlaces = std::to_array<std::string_view>(
      {"model.language_model.", "language_model.model.", "language_model.", "model.", ""});
  const std::string rest = name.substr(
      std::ranges::find_if(kPlaces, [&](std::string_view place) { return name.starts_with(place); })->size());
  for (const std::string_view place : kPlaces) {
    if (is_known(std::string(place) + rest)) return std::string(place) + rest;
  }
  return std::nullopt;
}

SourceNames::SourceNames(const Checkpoint& source) {
  std::vector<std::string> names;
  for (const Tensor& tensor : source.tensors()) {
    if (const std::optional<std::string> name = module_of_weight(tensor.name)) names.push_back(*name);
  }
  for (const Module& module : classify_modules(source)) {
    if (module.borrows_weight()) names.push_back(module.name);
  }
  for (const std::string& name : names) {
    for (const std::string& spelling : names_in_memory(source, name)) modules_.emplace(spelling, name);
    modules_[name] = name;
    note_layer(name, last_layers_);
  }
}

std::optional<std::string> SourceNames::find(const std::string& listed) const {
  const auto spelling =
      known_spelling(listed, [&](const std::string& name) { return modules_.contains(name); });
  return spelling ? std::optional(modules_.at(*spelling)) : std::nullopt;
}

bool SourceNames::is_described_by(const std::vector<std::string>& listed) const {
  std::map<std::string, int64_t> last_layers;
  bool shares_any = false;
  for (const std::string& name : listed) {
    if (const std::optional<std::string> own = find(name)) {
      note_layer(*own, last_layers);
      shares_any = true;
    } else if (!names_head(name)) {  // a bare decoder is the same model
      return false;
    }
  }
  return shares_any && std::ranges::includes(last_layers_, last_layers);
}

std::string stack_of(std::string_view module) {
  std::string stack;
  for (const std::string_view part : split(module, '.')) {
    if (parse_integer(part)) return stack;
    stack.append(part).push_back('.');
  }
  return {};
}

std::string part_of_model(std::string_view name) {
  const std::vector<std::string_view> parts = split(name, '.');
  const bool is_wrapped =
      parts.size() > 2 && (parts[0] == "model" || parts[0] == "bert" || parts[0] == "roberta");
  return std::string(parts[is_wrapped ? 1 : 0]);
}

void require_matched(std::vector<std::string> unmatched, const std::string& manifest,
                     const Checkpoint& source) {
  // A manifest may list one module under several names.
  const std::set<std::string> listed(unmatched.begin(), unmatched.end());
  std::erase_if(unmatched, [&](const std::string& name) { return listed.contains("model." + name); });
  if (unmatched.empty()) return;
  std::ranges::sort(unmatched, precedes_in_model);
  throw Error(manifest,
              fmt::format("its settings differ by module, and {} lacks these: {}", source.path().string(),
                          join(unmatched)),
              "use the model that it was made for, or --method without --like");
}

std::string without_layer_numbers(std::string_view name) {
  std::vector<std::string> parts;
  for (const std::string_view part : split(name, '.')) parts.emplace_back(parse_integer(part) ? "*" : part);
  return join(parts, ".");
}

void note_what_stays_dense(const std::vector<std::string>& names, Description& description) {
  constexpr size_t kShown = 12;
  std::set<std::string> seen;
  std::vector<std::string> folded;
  for (const std::string& name : names) {
    const std::string pattern = without_layer_numbers(module_of_weight(name).value_or(name));
    if (seen.insert(pattern).second) folded.push_back(pattern);
  }
  if (!folded.empty()) {
    description.notes.push_back("These stay dense: " + abridged_list(folded, kShown) + ".");
  }
}

}  // namespace bitfold
