#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/options.h"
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

/// Reads headers only.
using Planner = std::function<std::unique_ptr<Encoder>(const Checkpoint& source, const Recipe& recipe)>;

/// One compression method. Readers and encoders borrow the checkpoint that they are given.
class Format {
 public:
  virtual ~Format() = default;

  virtual const MethodInfo& info() const = 0;

  /// Null if the checkpoint is not in this format. Throws if it is, but cannot be read.
  virtual std::unique_ptr<Reader> open(const Checkpoint& checkpoint) const = 0;

  /// Nothing if this is not one of the format's manifests.
  virtual std::optional<Description> describe(const JsonView& manifest) const = 0;

  /// Parses a preset, which is empty for the default, and the format's own options, which overrule it.
  /// Nothing after this sees them as text. Throws UsageError.
  virtual Planner configure(const std::string& preset, const Options& options) const = 0;

  /// Whether its planners take this source although it is already quantized.
  virtual bool takes_quantized(const Checkpoint& /*source*/) const { return false; }
};

/// A format, as a user set it up.
struct Method {
  Method() = default;
  /// Passes over options that are not the format's own.
  explicit Method(const Format& chosen, const std::string& preset = {}, const Options& options = {});

  bool takes_quantized(const Checkpoint& source) const {
    return keeps_codes || format->takes_quantized(source);
  }

  Effort effort_for(const Plan& planned) const { return effort.value_or(planned.effort); }

  const Format* format = nullptr;
  /// The preset and the options. Methods that are spelled alike write the same bytes.
  std::vector<std::string> spelling;
  Planner plan;
  std::optional<Effort> effort;
  /// It rounds nothing anew, so it takes any source that is quantized.
  bool keeps_codes = false;
};

}  // namespace bitfold
