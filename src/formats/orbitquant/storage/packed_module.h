// The two tensors that stand in a weight's place.
//
//   rotated   M.packed_weight_indices  U8 [n * d * bits / 8]    M.row_norms  BF16 [n]
//   AdaLN     M.packed_weight          U8 [n * groups * g / 2]  M.scales     BF16 [n, groups]
#pragma once

#include <string>
#include <vector>

#include "formats/description.h"
#include "formats/orbitquant/manifest/policy.h"

namespace bitfold::orbitquant {

constexpr const char* kMethod = "orbitquant";
constexpr size_t kAdaLnBits = 4;
/// Along either axis. Beyond it, torch draws its permutations in another way.
constexpr size_t kMaxFeatures = size_t{1} << 27;

constexpr const char* codes_suffix(Storage storage) {
  return storage == Storage::AdaLn ? ".packed_weight" : ".packed_weight_indices";
}
constexpr const char* scales_suffix(Storage storage) {
  return storage == Storage::AdaLn ? ".scales" : ".row_norms";
}

struct PackedModule {
  std::string name;
  Storage storage = Storage::Rotated;
  size_t bits = 0;
  size_t out_features = 0;
  size_t in_features = 0;
  /// The dense weight was a Conv1D's. The packed one never is.
  bool transposed = false;

  std::string codes_name() const { return name + codes_suffix(storage); }
  std::string scales_name() const { return name + scales_suffix(storage); }

  /// AdaLN pads its rows to whole groups.
  size_t codes_per_row(const Config& config) const;
  size_t scales_per_row(const Config& config) const;
  TensorSpec codes(const Config& config) const;
  TensorSpec scales(const Config& config) const;
};

/// An empty weight beside the packed one. It makes a loader that knows nothing of the format raise.
inline TensorSpec tripwire(const std::string& module) { return {module + ".weight", DType::BF16, {0}}; }

/// Sets the bits of each module from the config, which must name its policy.
void assign_widths(std::vector<PackedModule>& modules, const Config& config);

/// Throws, naming every module whose shape the format or the config's block size does not fit.
void require_fitting(const std::vector<PackedModule>& modules, const Config& config,
                     const std::string& origin);

Description describe_modules(const std::vector<PackedModule>& modules, const Config& config);

}  // namespace bitfold::orbitquant
