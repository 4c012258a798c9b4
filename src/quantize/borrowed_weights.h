#pragma once

#include "model/weights.h"

namespace bitfold {

/// Another model's weights, for classes that change a part of them.
class BorrowedWeights : public Weights {
 public:
  explicit BorrowedWeights(const Weights& original) : original_(original) {}

  const Checkpoint& checkpoint() const override { return original_.checkpoint(); }
  Runtime& runtime() const override { return original_.runtime(); }
  bool has_module(const std::string& module) const override { return original_.has_module(module); }
  CodedMatrix projection(const LinearSpec::Part& part, const LinearSpec& spec) const override {
    return original_.projection(part, spec);
  }
  CodedMatrix table(const std::string& module, size_t columns) const override {
    return original_.table(module, columns);
  }
  LinearPtr linear(const LinearSpec& spec) const override { return original_.linear(spec); }
  LinearPtr linear_of(std::span<const CodedMatrix> matrices) const override {
    return original_.linear_of(matrices);
  }
  std::vector<float> array(const ArraySpec& spec) const override { return original_.array(spec); }
  NormWeights norm(const NormSpec& spec) const override { return original_.norm(spec); }

 private:
  const Weights& original_;
};

}  // namespace bitfold
