// Upstream's "orbitquant-v1" artifact: one weights file, and nine more files that its loader insists on.
#pragma once

#include "formats/encoder.h"
#include "formats/orbitquant/manifest/manifest.h"
#include "formats/orbitquant/storage/bases.h"

namespace bitfold::orbitquant {

constexpr const char* kRotationsFile = "orbitquant_rotations.safetensors";
constexpr const char* kPromptsFile = "prompts.json";
constexpr const char* kSummaryFile = "benchmark/summary.json";

/// Fits a plan to the artifact's weights file. Throws if upstream could not load the result.
void plan_artifact(Plan& plan, const Checkpoint& source);

/// `folder` already holds the weights, and any other files that the checksums should cover.
void write_artifact(const fs::path& folder, const Manifest& manifest, const Bases& bases,
                    const Checkpoint& source);

}  // namespace bitfold::orbitquant
