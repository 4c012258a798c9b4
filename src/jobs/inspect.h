#pragma once

#include <optional>
#include <string>
#include <vector>

#include "containers/modules.h"
#include "formats/description.h"

namespace bitfold {

/// A module that is not compressed, with the classifier's verdict on it.
struct DenseModule {
  std::string name;
  ModuleKind kind;
  DType dtype;  ///< U8 for a head that is tied to blocks
  Shape shape;
  /// It is not stored, but shares the embedding's weight.
  bool tied;
};

/// What a checkpoint, a bare manifest or a plan holds.
struct Summary {
  /// The method of a checkpoint with nothing compressed is "dense".
  Description compressed;
  std::vector<DenseModule> dense;
  /// Of the weight files. Nothing for a bare manifest.
  std::optional<uint64_t> size_bytes;
};

/// As opposed to a bare manifest.
bool names_checkpoint(const fs::path& path);

/// `path` is a checkpoint or a manifest.
Summary inspect(const fs::path& path);

/// The manifest at `path`, or that of the checkpoint there.
JsonView read_manifest(const fs::path& path);

/// The modules of `checkpoint` that `compressed` does not cover.
std::vector<DenseModule> dense_modules(const Checkpoint& checkpoint, const Description& compressed);

}  // namespace bitfold
