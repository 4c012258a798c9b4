#pragma once

#include <memory>

#include "formats/reader.h"
#include "model/weights.h"

namespace bitfold {

/// A checkpoint's weights for a model: compressed modules from its format, and the rest as they are.
class StoredWeights final : public Weights {
 public:
  /// A reference shares its runtime with the model under test, and passes over settings that it has no use
  /// for.
  enum class Role { Model, Reference };

  StoredWeights(const fs::path& path, Runtime& runtime, Role role = Role::Model);

  const Checkpoint& checkpoint() const override { return checkpoint_; }
  Runtime& runtime() const override { return runtime_; }
  bool has_module(const std::string& module) const override;
  LinearPtr linear(const LinearSpec& spec) const override;

  /// Null for a dense checkpoint.
  const Reader* reader() const { return reader_.get(); }
  const CompressedModule* find_compressed(const std::string& module) const;

 private:
  LinearPtr device_linear(const LinearSpec& spec) const;
  /// These two check the shape.
  const Tensor& dense_weight(const LinearSpec::Part& part, size_t in_features) const;
  const CompressedModule* find_compressed(const LinearSpec::Part& part, size_t in_features) const;
  std::vector<float> bias_of(const LinearSpec::Part& part, bool required) const;

  Checkpoint checkpoint_;
  std::unique_ptr<Reader> reader_;
  Runtime& runtime_;
};

}  // namespace bitfold
