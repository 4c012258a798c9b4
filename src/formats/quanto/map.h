// The map that lists a checkpoint's quantized modules, and the tensors that each of them has.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/json_view.h"
#include "checkpoint/tensor.h"

namespace bitfold::quanto {

/// Upstream's model wrappers read the first name, and users of its low-level API the second.
constexpr std::array<const char*, 2> kMapFiles = {"quanto_qmap.json", "quantization_map.json"};

constexpr const char* kCodesSuffix = ".weight._data";
constexpr const char* kScalesSuffix = ".weight._scale";
constexpr std::array<const char*, 2> kActivationScaleSuffixes = {".input_scale", ".output_scale"};

struct MapEntry {
  std::string module;
  std::string weights = "qint8";
  std::string activations = "none";

  std::string scheme() const {
    return activations == "none" ? weights : weights + ", activations " + activations;
  }
  bool is_supported() const { return weights == "qint8" && activations == "none"; }
};

/// Nothing if the JSON has another schema: unrelated tools use the same file name.
std::optional<std::vector<MapEntry>> parse_map(const JsonView& json);

/// Throws, naming the first type that bitfold cannot handle.
void require_supported(const std::vector<MapEntry>& entries, const std::string& origin);

Json map_to_json(const std::vector<MapEntry>& entries);

/// One scale a row, with an axis of 1 for each other axis of the weight. A single row's is a scalar.
Shape scale_shape(const Shape& weight_shape);

}  // namespace bitfold::quanto
