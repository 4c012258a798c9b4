// The map that lists a checkpoint's quantized modules, and the types that it may give them.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/json/json_view.h"

namespace bitfold::quanto {

/// Upstream's model wrappers read the first name, and users of its low-level API the second.
constexpr std::array<const char*, 2> kMapFiles = {"quanto_qmap.json", "quantization_map.json"};

/// A type of weights or of activations.
struct QType {
  std::string_view name;
  size_t bits;
  DType dtype;  ///< of the stored codes
  float largest_code;

  /// Codes under 8 bits are unsigned and packed, with a scale and a shift for each group. The others are
  /// symmetric about zero.
  bool is_affine() const { return bits < 8; }
  bool is_float8() const { return bits == 8 && dtype != DType::I8; }
};

inline constexpr auto kTypes = std::to_array<QType>({
    {"qint8", 8, DType::I8, 127},
    {"qint4", 4, DType::U8, 15},
    {"qint2", 2, DType::U8, 3},
    {"qfloat8_e4m3fn", 8, DType::F8_E4M3, 448},
    {"qfloat8_e4m3fnuz", 8, DType::F8_E4M3FNUZ, 240},
    {"qfloat8_e5m2", 8, DType::F8_E5M2, 57344},
});

/// Null for "none", or any other name. "qfloat8" is short for "qfloat8_e4m3fn".
const QType* find_type(std::string_view name);
std::vector<std::string> weight_type_names();
std::vector<std::string> activation_type_names();

/// Null stands for "none". A LayerNorm has activations only.
struct Setting {
  const QType* weights = nullptr;
  const QType* activations = nullptr;

  std::string scheme() const;
  bool operator==(const Setting&) const = default;
};

struct MapEntry {
  std::string module;
  Setting setting;
};

using Map = std::vector<MapEntry>;

/// Nothing if the JSON has another schema: other tools use the file name. Throws for an unknown type.
std::optional<Map> parse_map(const JsonView& json);

Json map_to_json(const Map& map);

}  // namespace bitfold::quanto
