#pragma once

#include "formats/compressed_tensors/compressed_tensors.h"
#include "formats/effort.h"

namespace bitfold::compressed_tensors {

struct Choices {
  Scheme scheme;
  std::optional<Effort> effort;
  WidthChoices widths;
};

std::unique_ptr<Encoder> plan(const Choices& choices, const Checkpoint& source, const Recipe& recipe);

}  // namespace bitfold::compressed_tensors
