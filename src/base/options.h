#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bitfold {

/// An option of a command or a method, for whichever front presents it.
struct OptionSpec {
  std::string name;   ///< "--threads", or "MODEL" for a positional argument
  std::string value;  ///< "N" in "--threads N"; empty for a flag
  std::string help;
  bool repeatable = false;
  bool required = false;
  char short_name = 0;
};

/// The options that were given, by name, as text. Accessors parse and check them, and throw UsageError.
class Options {
 public:
  Options() = default;
  Options(std::initializer_list<std::pair<std::string, std::string>> given);

  void add(const std::string& name, std::string value = {});
  std::vector<std::string> names() const;

  bool has(std::string_view name) const { return values_.contains(name); }
  std::vector<std::string> list(std::string_view name) const;
  std::optional<std::string> text(std::string_view name) const;
  std::optional<std::string> choice(std::string_view name, const std::vector<std::string>& choices) const;
  /// `names` spells the enumerators, in their order.
  template <class Enum>
  std::optional<Enum> enumerator(std::string_view name, std::span<const char* const> names) const {
    const std::optional<std::string> chosen = choice(name, {names.begin(), names.end()});
    if (!chosen) return std::nullopt;
    return static_cast<Enum>(std::find(names.begin(), names.end(), *chosen) - names.begin());
  }
  std::optional<int64_t> integer(std::string_view name, int64_t lowest = std::numeric_limits<int64_t>::min(),
                                 int64_t highest = std::numeric_limits<int64_t>::max()) const;
  std::optional<double> number(std::string_view name, double lowest, double highest) const;
  /// Bytes, from a number and a unit: "90MB", "3.5GiB".
  std::optional<uint64_t> size(std::string_view name) const;

  /// Throws "<name> <value>: <cause>; <fix>".
  [[noreturn]] void fail(std::string_view name, std::string_view cause, std::string_view fix) const;

 private:
  std::map<std::string, std::vector<std::string>, std::less<>> values_;
};

}  // namespace bitfold
