#pragma once

#include <vector>

#include "formats/quanto/choices.h"
#include "formats/recipe.h"

namespace bitfold::quanto {

struct Selected {
  Module source;
  Setting setting;
  DType dtype;  ///< of its scales

  /// On a CPU, upstream can neither make nor load some shapes of bfloat16 qint4.
  bool loads_on_cpu() const;
};

/// The modules that a recipe quantizes, in the model's order.
///
/// A map whose modules share one setting applies to any model. One with several needs matching names, with or
/// without "model." in front, and leaves the modules that it does not list dense. So does a map that was
/// made for this very model.
std::vector<Selected> make_selection(const Checkpoint& source, const Recipe& recipe, const Choices& choices);

}  // namespace bitfold::quanto
