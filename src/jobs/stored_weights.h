#pragma once

#include <memory>

#include "formats/reader.h"
#include "model/weights.h"

namespace bitfold {

/// A checkpoint's weights for a model: compressed modules from its format, and the rest as they are.
class StoredWeights final : public Weights {
 public:
  /// A reference shares its runtime with the model under test, and ignores settings that do not apply.
  enum class Role { Model, Reference };

  StoredWeights(const fs::path& path, Runtime& runtime, Role role = Role::Model);

  const Checkpoint& checkpoint() const override { return stored_->checkpoint; }
  Runtime& runtime() const override { return runtime_; }
  bool is_compressed() const override { return reader() != nullptr; }
  bool has_module(const std::string& module) const override;
  LinearPtr linear(const LinearSpec& spec) const override;
  CodedMatrix projection(const LinearSpec::Part& part, const LinearSpec& spec) const override;
  CodedMatrix table(const std::string& module, size_t columns) const override;

  /// Null for a dense checkpoint.
  const Reader* reader() const { return stored_->reader.get(); }
  const CompressedModule* find_compressed(const std::string& module) const;

 private:
  /// Matrices keep it alive.
  struct Stored {
    explicit Stored(const fs::path& path);

    Checkpoint checkpoint;
    std::unique_ptr<Reader> reader;
  };

  std::shared_ptr<const Stored> stored_;
  Runtime& runtime_;
};

/// Throws unless a compressed module is what its model makes it.
void expect_module(const Checkpoint& checkpoint, const CompressedModule& module, const Shape& shape,
                   bool transposed);

}  // namespace bitfold
