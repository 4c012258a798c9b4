#include "base/options.h"

#include <algorithm>
#include <charconv>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {

Options::Options(std::initializer_list<std::pair<std::string, std::string>> given) {
  for (const auto& [name, value] : given) add(name, value);
}

void Options::add(const std::string& name, std::string value) { values_[name].push_back(std::move(value)); }

std::vector<std::string> Options::names() const {
  std::vector<std::string> names;
  names.reserve(values_.size());
  for (const auto& [name, values] : values_) names.push_back(name);
  return names;
}

std::vector<std::string> Options::list(std::string_view name) const {
  const auto entry = values_.find(name);
  return entry == values_.end() ? std::vector<std::string>{} : entry->second;
}

std::optional<std::string> Options::text(std::string_view name) const {
  if (!has(name)) return std::nullopt;
  return list(name).back();
}

std::optional<std::string> Options::choice(std::string_view name,
                                           const std::vector<std::string>& choices) const {
  std::optional<std::string> given = text(name);
  if (given && std::ranges::count(choices, *given) == 0) {
    fail(name, "that value is not supported", "use one of: " + join(choices));
  }
  return given;
}

std::optional<int64_t> Options::integer(std::string_view name, int64_t lowest, int64_t highest) const {
  if (!has(name)) return std::nullopt;
  const std::optional<int64_t> value = parse_integer(*text(name));
  if (!value) fail(name, "that is not a whole number within 64 bits", "write it in decimal digits");
  if (*value < lowest) fail(name, "that is too small", fmt::format("use {} or more", lowest));
  if (*value > highest) fail(name, "that is too large", fmt::format("use {} or less", highest));
  return value;
}

std::optional<double> Options::number(std::string_view name, double lowest, double highest) const {
  if (!has(name)) return std::nullopt;
  const std::string given = *text(name);
  double value = 0;
  const auto [stop, error] = std::from_chars(given.data(), given.data() + given.size(), value);
  const bool in_range = value >= lowest && value <= highest;
  if (error != std::errc{} || stop != given.data() + given.size() || !in_range) {
    fail(name, "that value is not supported", fmt::format("use a number from {} to {}", lowest, highest));
  }
  return value;
}

std::optional<uint64_t> Options::size(std::string_view name) const {
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"b", 1},        {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},    {"tb", 1e12},
      {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  const std::optional<std::string> given = text(name);
  if (!given) return std::nullopt;
  double number = 0;
  const char* end =
      std::from_chars(given->data(), given->data() + given->size(), number, std::chars_format::fixed).ptr;
  for (const auto& [unit, bytes] : kUnits) {
    if (ascii_lower(trim(end)) == unit && number > 0 && number * bytes < 0x1p60)
      return static_cast<uint64_t>(number * bytes);
  }
  fail(name, "that is not a size", "give a number and a unit, as in 90MB or 3.5GiB");
}

void Options::fail(std::string_view name, std::string_view cause, std::string_view fix) const {
  throw UsageError(trim(fmt::format("{} {}", name, text(name).value_or(""))), cause, fix);
}

}  // namespace bitfold
