#pragma once

#include <string>
#include <vector>

#include "formats/encoder.h"
#include "jobs/inspect.h"

namespace bitfold {

std::vector<const Tensor*> addresses_of(const std::vector<Tensor>& tensors);

/// The tensors of `checkpoint` that are neither a weight of `modules` nor stand in the place of one.
std::vector<const Tensor*> tensors_outside(const Checkpoint& checkpoint,
                                           std::span<const CompressedModule> modules);

/// `pack_shards`, with the groups in the model's order.
std::vector<Shard> pack_in_model_order(std::vector<std::vector<TensorSpec>> groups, const std::string& stem,
                                       uint64_t max_bytes = kMaxShardBytes);

/// The files that a plan leads to. It borrows the source and the plan.
class OutputLayout {
 public:
  /// `dtype` is the recipe's. With `headers_only`, no tensor's data is read.
  OutputLayout(const Checkpoint& source, const Plan& plan, std::optional<DType> dtype, bool headers_only);
  OutputLayout(const OutputLayout&) = delete;
  OutputLayout& operator=(const OutputLayout&) = delete;

  /// Keeps the folder's config.json true: of the model's type, and of a head that has codes of its own.
  void amend_config(const fs::path& folder) const;

  std::vector<DenseModule> dense_modules() const;

  /// The source's tensors that pass through uncompressed, under their names in the output.
  std::vector<const Tensor*> kept;
  std::string stem;
  std::vector<Shard> shards;

 private:
  const Checkpoint& source_;
  const Plan& plan_;
  std::optional<DType> dtype_;
  std::vector<Tensor> copies_;
};

}  // namespace bitfold
