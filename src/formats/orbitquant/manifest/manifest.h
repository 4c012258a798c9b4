// Two schemas share the manifest's file name. The YuE2 one has `config` and a list of `modules` with their
// shapes. An artifact's has `artifact_format`, some of the settings, and the shapes of the stored tensors.
#pragma once

#include <map>
#include <optional>

#include "formats/orbitquant/storage/packed_module.h"

namespace bitfold::orbitquant {

constexpr const char* kManifestFile = "orbitquant_manifest.json";
constexpr const char* kConfigFile = "quantization_config.json";
constexpr const char* kIndexFile = "model_index.json";
constexpr const char* kArtifactFormat = "orbitquant-v1";

/// The settings that an artifact's manifest repeats as they are.
inline constexpr std::array kArtifactSettings = {"quant_method",
                                                 "weight_bits",
                                                 "activation_bits",
                                                 "rotation",
                                                 "rotation_seed",
                                                 "block_size",
                                                 "codebook",
                                                 "codebook_version",
                                                 "row_norm_dtype",
                                                 "runtime_mode",
                                                 "activation_kernel_backend",
                                                 "activation_eps",
                                                 "adaln_group_size",
                                                 "target_policy"};

struct Manifest {
  Config config;
  std::vector<PackedModule> modules;  ///< none for a bare config
};

/// Takes either schema, a bare config, or a model's config.json. Nothing if it is none of OrbitQuant's.
std::optional<Manifest> parse_manifest(const JsonView& json);

using Shapes = std::map<std::string, Shape>;

/// Of every stored tensor, from an artifact's manifest.
Shapes listed_shapes(const JsonView& manifest);

/// Sets each module's features from its `bits` and the shapes of all stored tensors, which do not record the
/// number of inputs.
void measure_modules(std::vector<PackedModule>& modules, const Shapes& shapes, const Config& config,
                     const std::string& origin);

/// Writes the YuE2 schema.
void write_manifest(const fs::path& folder, const Manifest& manifest, const Checkpoint& source,
                    double seconds);

/// The source's modules that `manifest` leaves as they are.
std::vector<Module> unlisted_modules(const Manifest& manifest, const Checkpoint& source);

}  // namespace bitfold::orbitquant
