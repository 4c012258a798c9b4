#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "base/json/json_view.h"
#include "containers/modules.h"

namespace bitfold {

/// What a user may ask of any method.
struct Recipe {
  /// A manifest that the method recognises. Its preset and options overrule it.
  std::optional<JsonView> like;
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  uint64_t seed = 0;
  /// The model's new float type: that of what stays dense, and of the scales that a loader wants to match.
  std::optional<DType> dtype;
  /// The user gave a text to calibrate on.
  bool has_text = false;
  /// By module, one of the names in `Plan::widths`. The job sets these, to meet a budget.
  std::map<std::string, std::string> widths{};
};

/// The modules to compress: the method's own choice, narrowed by `include` and `exclude`.
///
/// An `include` pattern that matches none of the method's choice overrules it, and takes the modules that it
/// does match. A pattern that matches nothing is an error, and so are an empty result and a head that cannot
/// be untied.
std::vector<Module> select_modules(const Checkpoint& source, const Recipe& recipe,
                                   FunctionRef<bool(const Module&)> method_takes);

}  // namespace bitfold
