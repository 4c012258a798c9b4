#include "quantize/patched_weights.h"

#include <algorithm>

namespace bitfold {

CodedMatrix PatchedWeights::projection(const LinearSpec::Part& part, const LinearSpec& spec) const {
  if (!patches_.contains(part.module)) return BorrowedWeights::projection(part, spec);
  CodedMatrix matrix = dense_matrix(patches_.at(part.module));
  if (const Tensor* bias = checkpoint().find(part.module + ".bias")) matrix.bias = bias->floats();
  return matrix;
}

CodedMatrix PatchedWeights::table(const std::string& module, size_t columns) const {
  return patches_.contains(module) ? dense_matrix(patches_.at(module))
                                   : BorrowedWeights::table(module, columns);
}

LinearPtr PatchedWeights::linear(const LinearSpec& spec) const {
  const auto is_patched = [&](const LinearSpec::Part& part) { return patches_.contains(part.module); };
  LinearPtr linear = std::ranges::any_of(spec.parts, is_patched) ? linear_of_projections(spec)
                                                                 : BorrowedWeights::linear(spec);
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
