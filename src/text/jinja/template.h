#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json_view.h"
#include "text/byte_range.h"

namespace bitfold::jinja {

struct Statement;

/// Strings that a template is handed, but that count as if it had written them.
struct OwnStrings {
  /// More variables. One that is given under the same name wins.
  std::map<std::string, std::string> variables;
  /// The values of a member called "role" that are trusted.
  std::span<const std::string_view> roles;
};

struct Rendering {
  /// Valid UTF-8.
  std::string text;
  /// What came out of the strings in the given variables, however the template cut, joined or quoted them.
  std::vector<ByteRange> foreign;
};

/// A Jinja template, with the settings and additions that transformers gives chat templates. Whatever the
/// source, time and memory stay within the limits of budget.h. Safe to share between threads.
class Template {
 public:
  /// `origin` names the template in errors, which also give the line.
  Template(std::string_view source, std::string origin);

  /// `variables` is an object.
  Rendering render(const Json& variables, const OwnStrings& own = {}) const;

 private:
  std::string origin_;
  std::shared_ptr<const std::vector<Statement>> body_;
};

}  // namespace bitfold::jinja
