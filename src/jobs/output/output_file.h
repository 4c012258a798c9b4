#pragma once

#include <vector>

#include "base/os/audience.h"
#include "base/os/staging.h"
#include "containers/checkpoint.h"
#include "jobs/output/destination.h"

namespace bitfold {

/// A file that a command derives from a model. It appears only when whole, and is no more readable than the
/// model. Unless it is forced, it replaces only an empty file or an earlier output of that command.
class OutputFile {
 public:
  using Recogniser = bool (*)(const fs::path& file);

  /// Throws if it may not be written, so make it before the work. `inputs` are any beside the model's files.
  OutputFile(Destination destination, const Checkpoint& model, std::vector<fs::path> inputs,
             Recogniser is_earlier_output);

  /// Locks the destination.
  void begin() { staging_.emplace(destination_.path()); }
  /// Where to write it.
  const fs::path& draft() const { return staging_->path(); }
  void commit();

 private:
  void require_replaceable() const;

  Destination destination_;
  Recogniser is_earlier_output_;
  Audience audience_;
  std::optional<Staging> staging_;
};

}  // namespace bitfold
