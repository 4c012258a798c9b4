// Upstream's 33 settings, under upstream's names.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/json/json_view.h"
#include "base/options.h"
#include "formats/recipe.h"

namespace bitfold::orbitquant {

constexpr std::array<size_t, 5> kWidths = {2, 3, 4, 6, 8};
/// Stands for activations that meet no codebook.
constexpr size_t kUnroundedBits = 16;

bool is_width(size_t bits);

using Patterns = std::vector<std::string>;

struct Config {
  /// Reads a stored config. A key or a value that bitfold does not know is refused by name.
  explicit Config(const JsonView& stored);

  /// The Hadamard block for inputs of this width. One that was set by hand may not divide it.
  size_t block_for(size_t width) const;

  /// Every setting, with the defaults filled in. The members below are only read from it.
  JsonView json;

  size_t weight_bits;
  size_t activation_bits;
  int64_t rotation_seed;
  std::optional<size_t> block_size;  ///< nothing for "paper"
  size_t codebook_version;
  float activation_eps;
  size_t adaln_group_size;
  bool rounds_activations;

  std::string target_policy;
  Patterns modules_to_convert;
  Patterns modules_to_use_adaln;
  Patterns modules_to_not_convert;
  std::vector<std::pair<DType, Patterns>> modules_dtype_dict;

  size_t protected_blocks;  ///< with "auto" worked out
  size_t protected_bits;
  std::optional<bool> interior_protection;  ///< nothing for "auto"
};

/// From settings that were put together in memory.
Config make_config(const Json& settings, const std::string& origin);

/// The keys that a preset and options set, with their values. Throws UsageError.
JsonView parse_config_options(const std::string& preset, const Options& options);

/// The defaults, under `like` if there is one, under a `seed` that is not 0, under the `chosen` keys.
Config config_from(const std::optional<Config>& like, uint64_t seed, const JsonView& chosen);

/// An option for each setting that affects the result.
std::vector<OptionSpec> config_options();

}  // namespace bitfold::orbitquant
