#pragma once

#include <functional>
#include <map>

#include "quantize/borrowed_weights.h"

namespace bitfold {

/// A borrowed model in which some modules have other weights, and some Linears are watched or replaced.
class PatchedWeights final : public BorrowedWeights {
 public:
  using Wrapper = std::function<LinearPtr(const LinearSpec& spec, LinearPtr linear)>;

  explicit PatchedWeights(const Weights& original, Wrapper wrap = {})
      : BorrowedWeights(original), wrap_(std::move(wrap)) {}

  /// `weights` have a row for each output.
  void patch(const std::string& module, const Tensor& weights) { patches_.insert_or_assign(module, weights); }

  bool has_module(const std::string& module) const override {
    return patches_.contains(module) || BorrowedWeights::has_module(module);
  }
  CodedMatrix projection(const LinearSpec::Part& part, const LinearSpec& spec) const override;
  CodedMatrix table(const std::string& module, size_t columns) const override;
  LinearPtr linear(const LinearSpec& spec) const override;

 private:
  Wrapper wrap_;
  std::map<std::string, Tensor> patches_;
};

/// A float32 tensor that holds `values`, and stands for one of `model`'s in messages.
Tensor as_tensor(Matrix values, const std::string& module, const Checkpoint& model);

}  // namespace bitfold
