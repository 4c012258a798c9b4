#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "base/json/json_view.h"
#include "text/regex.h"

namespace bitfold {

/// What a step splits at or replaces: a literal string, or a regular expression.
class Pattern {
 public:
  explicit Pattern(std::string literal) : needle_(std::move(literal)) {}
  explicit Pattern(Regex regex) : needle_(std::move(regex)) {}

  /// Reads {"String": …} or {"Regex": …}.
  static Pattern read(const JsonView& json);
  /// From a regular expression as tokenizer.json would spell it.
  static Pattern regex(std::string_view pattern, const std::string& origin);

  void for_each_match(std::string_view text, MatchVisitor visit) const;
  std::string replace(std::string_view text, std::string_view replacement) const;

 private:
  std::variant<std::string, Regex> needle_;
};

}  // namespace bitfold
