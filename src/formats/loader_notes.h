// A format's own loader knows Python classes, and a checkpoint only names. The two agree for the kinds of
// model that tests/interop/test_loaders.py tries. For any other, the summary gives a way that always works.
#pragma once

#include <string_view>

#include "containers/checkpoint.h"
#include "formats/encoder.h"

namespace bitfold {

constexpr std::string_view kFromPretrained =
    "from transformers import {model}\nmodel = {model}.from_pretrained({path})";

struct Loader {
  std::string_view name;
  std::string_view model_types;  ///< those that it loads rightly, with spaces between
  /// As `Loading::example`, for a causal language model.
  std::string_view example;

  /// A model that is not one for transformers is built by its own code, under its saved names.
  bool loads(const Checkpoint& source) const;
  /// Has the plan say how to load the output with it, or else that it may not.
  void advise(const Checkpoint& source, Plan& plan) const;
  /// `cause` starts with a verb.
  void note_failure(std::string_view cause, Description& description) const;
};

}  // namespace bitfold
