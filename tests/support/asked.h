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

  Method method(const std::string& name) const { return Method(format_named(name), preset, options); }
  Recipe recipe() const { return {like, include, exclude, seed, dtype}; }
};

}  // namespace bitfold::test
