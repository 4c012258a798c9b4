#include "formats/orbitquant/verify.h"

#include <fmt/core.h>

#include "base/files/sha256.h"
#include "containers/problems.h"
#include "formats/orbitquant/manifest/manifest.h"

namespace bitfold::orbitquant {
namespace {

constexpr std::string_view kCopyAgain = "download or copy the model again";

void verify_shapes(const JsonView& manifest, const Checkpoint& checkpoint) {
  const Shapes shapes = listed_shapes(manifest);
  for (const auto& entry : shapes) {
    checkpoint.check([&] { checkpoint.at(entry.first).expect_shape(entry.second); });
  }
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (!shapes.contains(tensor.name)) checkpoint.check([&] { fail_extra(tensor); });
  }
}

/// The list beside it is checked for any checkpoint, so a digest that repeats that one is passed over.
void verify_checksums(const JsonView& manifest, const Checkpoint& checkpoint) {
  const Checksums listed = read_checksums(checkpoint.folder());
  checkpoint.check([&] {
    if (listed.empty()) {
      manifest.fail(fmt::format("describes an artifact, which needs its {}", kChecksumsFile), kCopyAgain);
    }
  });
  for (const auto& entry : manifest.at("checksums").members()) {
    const auto found = listed.find(entry.first);
    if (found != listed.end() && found->second == entry.second.string()) continue;
    checkpoint.check([&] { expect_checksum(checkpoint.folder(), entry.first, entry.second.string()); });
  }
}

}  // namespace

void verify_artifact(const Checkpoint& checkpoint) {
  const std::optional<JsonView> manifest = checkpoint.side_json(kManifestFile);
  if (!manifest || !manifest->has("artifact_format")) return;
  verify_shapes(*manifest, checkpoint);
  verify_checksums(*manifest, checkpoint);
}

void verify_scales(const StoredModule& module) {
  const std::vector<float> scales = module.scales->floats();
  const auto negative = std::ranges::find_if(scales, [](float scale) { return scale < 0; });
  if (negative == scales.end()) return;
  module.scales->fail(
      fmt::format("is negative in row {}", (negative - scales.begin()) / module.scales->columns()),
      kCopyAgain);
}

}  // namespace bitfold::orbitquant
