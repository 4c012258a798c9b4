// A format's own loader knows Python classes, and a checkpoint only names. The two agree for the kinds of
// model that tests/interop/test_loaders.py tries. For any other, the summary gives a way that always works.
#pragma once

#include <string_view>

#include "containers/checkpoint.h"
#include "formats/description.h"

namespace bitfold {

struct Loader {
  std::string_view name;
  std::string_view model_types;  ///< those that it loads rightly, with spaces between

  /// A model that is not one for transformers is built by its own code, under its saved names.
  bool loads(const Checkpoint& source) const;
  /// Adds the note, unless it loads the source.
  void note_if_untried(const Checkpoint& source, Description& description) const;
  /// `cause` starts with a verb.
  void note_failure(std::string_view cause, Description& description) const;
};

}  // namespace bitfold
