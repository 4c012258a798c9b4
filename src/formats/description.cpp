#include "formats/description.h"

#include <algorithm>

namespace bitfold {
namespace {

std::optional<double> mean_bits(std::span<const CompressedModule> modules) {
  uint64_t bytes = 0;
  uint64_t weights = 0;
  for (const CompressedModule& module : modules) {
    if (module.tensors.empty() || module.dense_shape.empty()) return std::nullopt;
    bytes += total_bytes(module.tensors);
    weights += module.weight_count();
  }
  if (weights == 0) return std::nullopt;
  return 8 * static_cast<double>(bytes) / static_cast<double>(weights);
}

}  // namespace

size_t CompressedModule::weight_count() const { return TensorSpec{.shape = dense_shape}.elements(); }

std::optional<double> CompressedModule::bits_per_weight() const { return mean_bits({this, 1}); }

const CompressedModule* Description::find(std::string_view module) const {
  const auto found = std::ranges::find(modules, module, &CompressedModule::name);
  return found == modules.end() ? nullptr : &*found;
}

std::optional<uint64_t> Description::weight_count() const {
  uint64_t count = 0;
  for (const CompressedModule& module : modules) {
    if (module.dense_shape.empty()) return std::nullopt;
    count += module.weight_count();
  }
  return count;
}

std::optional<double> Description::bits_per_weight() const { return mean_bits(modules); }

uint64_t total_bytes(std::span<const TensorSpec> tensors) {
  uint64_t bytes = 0;
  for (const TensorSpec& tensor : tensors) bytes += tensor.byte_size();
  return bytes;
}

}  // namespace bitfold
