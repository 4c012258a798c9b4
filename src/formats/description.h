#pragma once

#include <optional>
#include <string>
#include <vector>

#include "containers/tensor.h"

namespace bitfold {

/// One compressed module of a checkpoint, a plan or a bare manifest.
struct CompressedModule {
  std::string name;    ///< without ".weight"
  std::string scheme;  ///< how it is stored, in the method's own words: "qint8"
  /// Of the weight in a dense checkpoint. Empty where a bare manifest does not say.
  Shape dense_shape;
  /// The dense weight is stored as [in, out], like a Conv1D's.
  bool transposed = false;
  /// What stands in the weight's place, scales included. Empty where a bare manifest does not say.
  std::vector<TensorSpec> tensors;

  /// Right after encoding, if the method measures it: see `ModuleOutcome`.
  std::optional<double> relative_loss;

  size_t weight_count() const;
  size_t out_features() const { return transposed ? dense_shape.at(1) : dense_shape.at(0); }
  size_t in_features() const { return out_features() == 0 ? 0 : weight_count() / out_features(); }
  /// Overheads included.
  std::optional<double> bits_per_weight() const;
};

/// What is compressed, and how.
struct Description {
  std::string method;
  std::vector<CompressedModule> modules;
  /// Whole sentences that a user should read with the figures.
  std::vector<std::string> notes;

  const CompressedModule* find(std::string_view module) const;
  /// Of the compressed modules. Nothing where a bare manifest does not say.
  std::optional<uint64_t> weight_count() const;
  std::optional<double> bits_per_weight() const;
};

uint64_t total_bytes(std::span<const TensorSpec> tensors);

}  // namespace bitfold
