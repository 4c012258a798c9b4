#include "jobs/stored_weights.h"

#include <algorithm>

#include <fmt/core.h>

#include "backends/cpu/products/dense_linear.h"
#include "backends/cuda/host/device_backend.h"
#include "bitfold/error.h"
#include "formats/registry.h"

namespace bitfold {

StoredWeights::StoredWeights(const fs::path& path, Runtime& runtime, Role role)
    : checkpoint_(path), reader_(open_reader(checkpoint_)), runtime_(runtime) {
  if (role == Role::Model && runtime.activation_bits && !(reader_ && reader_->takes_activation_bits())) {
    throw Error(path.string(),
                fmt::format("--activation-bits does not apply to a {} model",
                            reader_ ? reader_->description().method : "dense"),
                "leave the option out");
  }
}

bool StoredWeights::has_module(const std::string& module) const {
  return find_compressed(module) != nullptr || checkpoint_.find(module + ".weight") != nullptr;
}

LinearPtr StoredWeights::linear(const LinearSpec& spec) const {
  if (runtime_.backend) return device_linear(spec);
  std::vector<LinearPtr> linears;
  std::vector<Projection> fusable;
  const auto fuse = [&] {
    if (!fusable.empty()) linears.push_back(reader_->tuned_linear(fusable, runtime_));
    fusable.clear();
  };

  for (const LinearSpec::Part& part : spec.parts) {
    const CompressedModule* module = find_compressed(part, spec.in_features);
    if (module == nullptr) {
      fuse();
      linears.push_back(
          dense_linear(dense_weight(part, spec.in_features), bias_of(part, spec.requires_bias), runtime_));
    } else if (runtime_.exact) {
      linears.push_back(reader_->exact_linear({*module, bias_of(part, spec.requires_bias)}, runtime_));
    } else {
      fusable.push_back({*module, bias_of(part, spec.requires_bias)});
    }
  }
  fuse();
  return side_by_side(std::move(linears));
}

LinearPtr StoredWeights::device_linear(const LinearSpec& spec) const {
  std::vector<device::Matrix> matrices;
  std::vector<TensorSpec> copied;
  for (const LinearSpec::Part& part : spec.parts) {
    if (const CompressedModule* module = find_compressed(part, spec.in_features)) {
      std::ranges::move(reader_->device_matrices({*module, bias_of(part, spec.requires_bias)}, runtime_),
                        std::back_inserter(matrices));
      copied.insert(copied.end(), module->tensors.begin(), module->tensors.end());
    } else {
      const Tensor& weight = dense_weight(part, spec.in_features);
      matrices.push_back(device::dense_matrix(weight, bias_of(part, spec.requires_bias)));
      copied.push_back(weight);
    }
  }
  LinearPtr linear = runtime_.backend->linear(matrices);
  for (const TensorSpec& tensor : copied) checkpoint_.at(tensor.name).release();
  return linear;
}

const Tensor& StoredWeights::dense_weight(const LinearSpec::Part& part, size_t in_features) const {
  return checkpoint_.at(part.module + ".weight").expect_shape({part.out_features, in_features});
}

const CompressedModule* StoredWeights::find_compressed(const LinearSpec::Part& part,
                                                       size_t in_features) const {
  const CompressedModule* module = find_compressed(part.module);
  if (module == nullptr) return nullptr;
  const Shape shape =
      module->transposed ? Shape{in_features, part.out_features} : Shape{part.out_features, in_features};
  if (module->dense_shape == shape) return module;
  throw Error(checkpoint_.path().string(),
              fmt::format("module {} has shape {}, not {}", part.module, format_shape(module->dense_shape),
                          format_shape(shape)),
              "check that the weights and the config belong to one model");
}

const CompressedModule* StoredWeights::find_compressed(const std::string& module) const {
  return reader_ ? reader_->find(module) : nullptr;
}

std::vector<float> StoredWeights::bias_of(const LinearSpec::Part& part, bool required) const {
  const std::string name = part.module + ".bias";
  if (!required && checkpoint_.find(name) == nullptr) return {};
  return checkpoint_.at(name).expect_shape({part.out_features}).floats();
}

}  // namespace bitfold
