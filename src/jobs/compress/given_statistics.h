#pragma once

#include "containers/checkpoint.h"
#include "formats/encoder.h"
#include "quantize/sensitivity.h"
#include "quantize/statistics.h"

namespace bitfold {

/// What `bitfold.torch.calibrate` has measured of a model that torch ran. docs/python.md has the file's
/// tensors.
class GivenStatistics {
 public:
  /// Throws unless the file was made from a model like `source`.
  GivenStatistics(const fs::path& file, const Checkpoint& source);

  bool has(const Module& module) const { return modules_.contains(module.name); }
  InputStatistics of(const Module& planned) const;
  /// Of the file's bytes.
  std::string digest() const;
  /// A module that was not measured counts as a usual one. Empty if none was.
  Sensitivities sensitivities(const Plan& plan) const;

 private:
  const Tensor& at(const std::string& module, const char* part) const;

  Checkpoint file_;
  /// The file's name for each, by the source's and by the one that a plan may give it.
  std::map<std::string, std::string> modules_;
};

/// Among those that the plan would calibrate.
std::set<std::string> modules_without(const GivenStatistics& statistics, const Plan& plan);

}  // namespace bitfold
