#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/encoder.h"
#include "formats/reader.h"
#include "formats/recipe.h"

namespace bitfold {

struct MethodInfo {
  std::string name;
  std::string summary;
  /// The default first. A method may accept more than it lists. Each listed one is run by the tests.
  std::vector<std::string> presets;
  std::vector<OptionSpec> options;
  /// Side files that describe this format, and so must not be copied into a checkpoint of another.
  std::vector<std::string> own_files;
};

/// One compression method. Readers and encoders borrow the checkpoint that they are given.
class Format {
 public:
  virtual ~Format() = default;

  virtual const MethodInfo& info() const = 0;

  /// Null if the checkpoint is not in this format. Throws if it is, but cannot be read.
  virtual std::unique_ptr<Reader> open(const Checkpoint& checkpoint) const = 0;

  /// Nothing if this is not one of the format's manifests.
  virtual std::optional<Description> describe(const JsonView& manifest) const = 0;

  /// Reads headers only.
  virtual std::unique_ptr<Encoder> plan(const Checkpoint& source, const Recipe& recipe) const = 0;

  /// Whether `plan` takes this source although it is already quantized.
  virtual bool takes_quantized(const Checkpoint& /*source*/) const { return false; }
};

}  // namespace bitfold
