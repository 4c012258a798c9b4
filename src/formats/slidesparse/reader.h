#pragma once

#include <map>

#include "formats/scaled_rows_reader.h"
#include "formats/slidesparse/manifest.h"
#include "formats/slidesparse/slid_rows.h"

namespace bitfold::slidesparse {

constexpr std::string_view kMethod = "slidesparse";

class SlideSparseReader final : public ScaledRowsReader {
 public:
  /// `report` is the conversion's, if the checkpoint has it.
  SlideSparseReader(const Checkpoint& checkpoint, const Manifest& manifest, std::optional<JsonView> report);

  JsonView manifest() const override;
  double largest_relative_error(const CompressedModule& module) const override;
  /// The report against the config and the tensors. Opening believes the tensors.
  void verify_manifests(const Checkpoint& checkpoint) const override;
  /// That every row has the pattern and the values that the manifests promise.
  void verify_module(const CompressedModule& module, const Checkpoint& checkpoint) const override;

  /// Whether some module is slid or compressed, and so cannot be converted again.
  bool is_rearranged() const;

 private:
  std::string origin_;
  Settings settings_;
  std::optional<JsonView> report_;
  /// Any other modules are as the source had them.
  std::map<std::string, const SlidRows*> converted_;
};

/// Null if the checkpoint is not in this format.
std::unique_ptr<SlideSparseReader> open(const Checkpoint& checkpoint);

/// The same for any quantized source that can be converted: BitNet and 8-bit compressed-tensors too.
std::unique_ptr<ScaledRowsReader> open_source(const Checkpoint& checkpoint);

}  // namespace bitfold::slidesparse
