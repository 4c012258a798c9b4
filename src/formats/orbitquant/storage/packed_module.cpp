#include "formats/orbitquant/storage/packed_module.h"

#include <map>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "formats/orbitquant/storage/bit_stream.h"

namespace bitfold::orbitquant {
namespace {

std::vector<std::string> names_where(const std::vector<PackedModule>& modules,
                                     FunctionRef<bool(const PackedModule&)> holds) {
  std::vector<std::string> names;
  for (const PackedModule& module : modules) {
    if (holds(module)) names.push_back(fmt::format("{} ({} inputs)", module.name, module.in_features));
  }
  return names;
}

void note_mixed_widths(const std::vector<PackedModule>& modules, const Config& config,
                       std::vector<std::string>& notes) {
  std::map<size_t, size_t> modules_at;
  double bits = 0;
  double weights = 0;
  for (const PackedModule& module : modules) {
    if (module.storage != Storage::Rotated) continue;
    ++modules_at[module.bits];
    const auto count = static_cast<double>(module.out_features * module.in_features);
    bits += count * static_cast<double>(module.bits);
    weights += count;
  }
  if (modules_at.size() == modules_at.count(config.weight_bits)) return;
  std::vector<std::string> counts;
  counts.reserve(modules_at.size());
  for (const auto& [width, count] : modules_at) {
    counts.push_back(fmt::format("{} modules at {} bits", count, width));
  }
  notes.push_back(fmt::format("With protection, W{} averages {:.2f} bits an index: {}.", config.weight_bits,
                              bits / weights, join(counts)));
}

void note_small_blocks(const std::vector<PackedModule>& modules, const Config& config,
                       std::vector<std::string>& notes) {
  constexpr size_t kSmallBlock = 8;
  const std::vector<std::string> names = names_where(modules, [&](const PackedModule& module) {
    return module.storage == Storage::Rotated && config.block_for(module.in_features) <= kSmallBlock;
  });
  if (names.empty()) return;
  notes.push_back(fmt::format("Hadamard blocks of {} or fewer values spread outliers poorly: {}.",
                              kSmallBlock, abridged_list(names, 3)));
}

}  // namespace

size_t PackedModule::codes_per_row(const Config& config) const {
  return storage == Storage::AdaLn ? round_up(in_features, config.adaln_group_size) : in_features;
}

size_t PackedModule::scales_per_row(const Config& config) const {
  return storage == Storage::AdaLn ? ceil_div(in_features, config.adaln_group_size) : 1;
}

TensorSpec PackedModule::codes(const Config& config) const {
  return {codes_name(), DType::U8, {packed_bytes(out_features * codes_per_row(config), bits)}};
}

TensorSpec PackedModule::scales(const Config& config) const {
  return {scales_name(), DType::BF16,
          storage == Storage::AdaLn ? Shape{out_features, scales_per_row(config)} : Shape{out_features}};
}

void assign_widths(std::vector<PackedModule>& modules, const Config& config) {
  std::vector<std::string> rotated;
  for (const PackedModule& module : modules) {
    if (module.storage == Storage::Rotated) rotated.push_back(module.name);
  }
  const std::vector<size_t> widths = protected_widths(config, rotated);
  auto width = widths.begin();
  for (PackedModule& module : modules) {
    module.bits = module.storage == Storage::Rotated ? *width++ : kAdaLnBits;
  }
}

void require_fitting(const std::vector<PackedModule>& modules, const Config& config,
                     const std::string& origin) {
  const std::vector<std::string> misshapen = names_where(modules, [](const PackedModule& module) {
    const size_t fewest_inputs = module.storage == Storage::Rotated ? 2 : 1;
    return module.in_features < fewest_inputs || module.out_features == 0 ||
           std::max(module.in_features, module.out_features) > kMaxFeatures;
  });
  if (!misshapen.empty()) {
    throw Error(origin, "OrbitQuant cannot hold the shape of " + abridged_list(misshapen),
                "compress the dense model with an --exclude for each");
  }
  const std::vector<std::string> indivisible = names_where(modules, [&](const PackedModule& module) {
    return module.storage == Storage::Rotated &&
           module.in_features % config.block_for(module.in_features) != 0;
  });
  if (!indivisible.empty()) {
    throw Error(origin,
                fmt::format("block_size {} does not divide the width of {}", *config.block_size,
                            abridged_list(indivisible)),
                "use a smaller one, or paper");
  }
}

Description describe_modules(const std::vector<PackedModule>& modules, const Config& config) {
  Description description{.method = kMethod};
  for (const PackedModule& module : modules) {
    description.modules.push_back({.name = module.name,
                                   .scheme = module.storage == Storage::AdaLn
                                                 ? "adaln int4"
                                                 : fmt::format("w{}a{}", module.bits, config.activation_bits),
                                   .dense_shape = module.transposed
                                                      ? Shape{module.in_features, module.out_features}
                                                      : Shape{module.out_features, module.in_features},
                                   .transposed = module.transposed,
                                   .tensors = {module.codes(config), module.scales(config)}});
  }
  if (modules.empty()) {
    description.notes.push_back(
        fmt::format("This is a W{}A{} config with the {} policy. A config lists no modules.",
                    config.weight_bits, config.activation_bits, config.target_policy));
  }
  note_mixed_widths(modules, config, description.notes);
  note_small_blocks(modules, config, description.notes);
  return description;
}

}  // namespace bitfold::orbitquant
