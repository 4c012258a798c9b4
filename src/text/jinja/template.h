#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_view.h"

namespace bitfold::jinja {

struct Statement;

/// A Jinja template, with the settings and additions that transformers gives chat templates. Whatever the
/// source, time and memory stay within the limits of budget.h. Safe to share between threads.
class Template {
 public:
  /// `origin` names the template in errors, which also give the line.
  Template(std::string_view source, std::string origin);

  /// `variables` is an object. The result is valid UTF-8.
  std::string render(const Json& variables) const;

 private:
  std::string origin_;
  std::shared_ptr<const std::vector<Statement>> body_;
};

}  // namespace bitfold::jinja
