#pragma once

#include "formats/registry.h"

namespace bitfold::test {

/// A method's preset and options and a recipe, in one literal.
struct Asked {
  std::string preset;
  std::optional<JsonView> like;
  Options options;
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  uint64_t seed = 0;
  std::optional<DType> dtype;

  /// `name` may have a preset after a colon.
  Method method(const std::string& name) const {
    const size_t colon = name.find(':');
    return Method(format_named(name.substr(0, colon)), colon == name.npos ? preset : name.substr(colon + 1),
                  options);
  }
  Recipe recipe() const { return {like, include, exclude, seed, dtype}; }
};

}  // namespace bitfold::test
