#pragma once

#include <string>

#include "backends/backend.h"
#include "backends/runtime.h"
#include "backends/stack.h"
#include "containers/checkpoint.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// Where a model gets its weights. This is all that the model knows of formats.
class Weights : public LayerWeights {
 public:
  virtual const Checkpoint& checkpoint() const = 0;
  virtual Runtime& runtime() const = 0;

  virtual bool is_compressed() const { return false; }
  virtual bool has_module(const std::string& module) const = 0;
  /// With its bias and its rounding.
  virtual CodedMatrix projection(const LinearSpec::Part& part, const LinearSpec& spec) const = 0;
  /// A module whose rows are looked up, compressed or not. It throws unless it has `columns`.
  virtual CodedMatrix table(const std::string& module, size_t columns) const = 0;

  /// How it multiplies by matrices that share an input.
  virtual LinearPtr linear_of(std::span<const CodedMatrix> matrices) const {
    return make_linear(matrices, runtime());
  }

  /// No format touches an array, or a norm.
  std::vector<float> array(const ArraySpec& spec) const override {
    return checkpoint().at(spec.tensor).expect_shape(spec.shape).floats();
  }
  NormWeights norm(const NormSpec& spec) const override {
    if (spec.module.empty()) return {std::vector<float>(spec.width, 1)};
    NormWeights weights{array(spec.weight()),
                        spec.kind == NormKind::Layer ? array(spec.bias()) : std::vector<float>{}};
    for (float& weight : weights.weight) weight = (weight + spec.weight_offset) * spec.weight_scale;
    return weights;
  }

 protected:
  LinearPtr linear_of_projections(const LinearSpec& spec) const {
    std::vector<CodedMatrix> matrices;
    matrices.reserve(spec.parts.size());
    for (const LinearSpec::Part& part : spec.parts) matrices.push_back(projection(part, spec));
    return linear_of(matrices);
  }
};

}  // namespace bitfold
