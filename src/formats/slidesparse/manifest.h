// slidesparse_config.json and conversion_report.json.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json/json_view.h"
#include "containers/checkpoint.h"
#include "formats/slidesparse/settings.h"

namespace bitfold::slidesparse {

constexpr const char* kConfigFile = "slidesparse_config.json";
constexpr const char* kReportFile = "conversion_report.json";

/// One converted module.
struct Layer {
  std::string module;
  size_t rows = 0;
  size_t columns = 0;

  // Only for writing a report.
  const Tensor* source = nullptr;
  /// The share of groups with two zeros or more.
  double sparse_share = 0;
};

struct Manifest {
  Settings settings;
  /// These are empty unless this is a report.
  std::vector<std::string> files;
  std::vector<Layer> layers;
  std::vector<std::string> skipped;  ///< the tensors that were copied
  /// The weights went through cuSPARSELt.
  bool opaque = false;

  /// What a user should know of weights converted this way.
  std::vector<std::string> notes() const;
};

/// Takes either file. Nothing if the JSON is neither.
std::optional<Manifest> parse_manifest(const JsonView& json);

/// A manifest for a checkpoint that has no report.
JsonView settings_as_manifest(const Settings& settings, const std::string& origin);

/// Writes both files.
void write_manifests(const fs::path& folder, const Settings& settings, const Checkpoint& source,
                     const std::vector<Layer>& layers, double seconds);

}  // namespace bitfold::slidesparse
