#include "quantize/patched_weights.h"

#include <algorithm>

#include "backends/backend.h"

namespace bitfold {

CodedMatrix PatchedWeights::projection(const LinearSpec::Part& part, const LinearSpec& spec) const {
  if (!patches_.contains(part.module)) return original_.projection(part, spec);
  CodedMatrix matrix = dense_matrix(patches_.at(part.module));
  if (const Tensor* bias = checkpoint().find(part.module + ".bias")) matrix.bias = bias->floats();
  return matrix;
}

CodedMatrix PatchedWeights::table(const std::string& module, size_t columns) const {
  return patches_.contains(module) ? dense_matrix(patches_.at(module)) : original_.table(module, columns);
}

LinearPtr PatchedWeights::linear(const LinearSpec& spec) const {
  const auto is_patched = [&](const LinearSpec::Part& part) { return patches_.contains(part.module); };
  LinearPtr linear;
  if (std::ranges::any_of(spec.parts, is_patched)) {
    std::vector<CodedMatrix> matrices;
    matrices.reserve(spec.parts.size());
    for (const LinearSpec::Part& part : spec.parts) matrices.push_back(projection(part, spec));
    linear = make_linear(matrices, runtime());
  } else {
    linear = original_.linear(spec);
  }
  return wrap_ ? wrap_(spec, std::move(linear)) : std::move(linear);
}

Tensor as_tensor(Matrix values, const std::string& module, const Checkpoint& model) {
  const auto held = std::make_shared<const Matrix>(std::move(values));
  return {{module + ".weight", DType::F32, {held->rows(), held->columns()}},
          model.tensors().front().file,
          std::as_bytes(held->values()).data(),
          held};
}

}  // namespace bitfold
