#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/runtime.h"
#include "base/os/file.h"
#include "base/progress.h"

namespace bitfold {

struct WeightError {
  /// A compressed module, or a tensor that is dense and yet differs from the source's.
  std::string name;
  /// ‖weights − source's‖ / ‖source's‖.
  double relative_error;
};

struct Verification {
  /// Nothing if the checkpoint could not be opened.
  std::optional<std::string> method;
  size_t module_count = 0;
  size_t tensor_count = 0;
  size_t checksum_count = 0;
  std::vector<std::string> problems;
  /// What could not be checked.
  std::vector<std::string> notes;
  /// The largest first. Empty without a source.
  std::vector<WeightError> errors;
};

/// Reads all of a checkpoint. What is wrong with it is returned, and not thrown.
Verification verify(const fs::path& path, const std::optional<fs::path>& source, Runtime& runtime,
                    Reporter& reporter);

}  // namespace bitfold
