#include "jobs/stored_weights.h"

#include <fmt/core.h>

#include "bitfold/error.h"
#include "formats/registry.h"

namespace bitfold {

StoredWeights::Stored::Stored(const fs::path& path) : checkpoint(path), reader(open_reader(checkpoint)) {}

StoredWeights::StoredWeights(const fs::path& path, Runtime& runtime, Role role)
    : stored_(std::make_shared<const Stored>(path)), runtime_(runtime) {
  if (role == Role::Model && runtime.activation_bits &&
      (reader() == nullptr || !reader()->takes_activation_bits())) {
    throw Error(path.string(),
                fmt::format("--activation-bits does not apply to a {} model",
                            reader() != nullptr ? reader()->description().method : "dense"),
                "leave the option out");
  }
}

bool StoredWeights::has_module(const std::string& module) const {
  return find_compressed(module) != nullptr || checkpoint().find(module + ".weight") != nullptr;
}

const CompressedModule* StoredWeights::find_compressed(const std::string& module) const {
  return reader() != nullptr ? reader()->find(module) : nullptr;
}

CodedMatrix StoredWeights::projection(const LinearSpec::Part& part, const LinearSpec& spec) const {
  CodedMatrix matrix;
  if (const CompressedModule* module = find_compressed(part.module)) {
    expect_module(checkpoint(), *module, spec.stored_shape(part), spec.transposed);
    matrix = reader()->matrix(*module, runtime_.pool);
    reader()->add_rounding(*module, runtime_.activation_bits, matrix);
    matrix.owner = stored_;
  } else {
    matrix = dense_matrix(checkpoint().at(part.module + ".weight").expect_shape(spec.stored_shape(part)),
                          spec.transposed);
  }
  if (const std::string bias = part.module + ".bias";
      spec.requires_bias || checkpoint().find(bias) != nullptr) {
    matrix.bias = checkpoint().at(bias).expect_shape({part.out_features}).floats();
  }
  return matrix;
}

LinearPtr StoredWeights::linear(const LinearSpec& spec) const {
  LinearPtr linear = linear_of_projections(spec);

  // The back end has made whatever copy it needs, and the file's pages need not stay beside that.
  for (const LinearSpec::Part& part : spec.parts) {
    if (const CompressedModule* module = find_compressed(part.module)) {
      for (const TensorSpec& tensor : module->tensors) checkpoint().at(tensor.name).release();
    } else {
      checkpoint().at(part.module + ".weight").release();
    }
  }
  return linear;
}

CodedMatrix StoredWeights::table(const std::string& module, size_t columns) const {
  const CompressedModule* compressed = find_compressed(module);
  if (compressed == nullptr) {
    const Tensor& weight = checkpoint().at(module + ".weight");
    return dense_matrix(
        weight.expect_dense_float().expect_shape({std::max<size_t>(weight.rows(), 1), columns}));
  }
  expect_module(checkpoint(), *compressed, {compressed->out_features(), columns}, /*transposed=*/false);
  CodedMatrix matrix = reader()->matrix(*compressed, runtime_.pool);
  matrix.owner = stored_;
  const auto* floats = matrix.only_term<FloatTerm>();
  const bool is_used_in_place = floats != nullptr && floats->stored;
  if (!is_used_in_place)
    matrix.release = [codes = checkpoint().at(compressed->tensors.front().name)] { codes.release(); };
  return matrix;
}

void expect_module(const Checkpoint& checkpoint, const CompressedModule& module, const Shape& shape,
                   bool transposed) {
  const auto fail = [&](const std::string& cause) {
    throw Error(checkpoint.path().string(), fmt::format("module {} {}", module.name, cause),
                "check that the weights and the config belong to one model");
  };
  if (module.dense_shape != shape) {
    fail(fmt::format("has shape {}, not {}", format_shape(module.dense_shape), format_shape(shape)));
  }
  if (module.transposed != transposed)
    fail(transposed ? "is a Conv1D, but was compressed as a Linear" : "was compressed as a Conv1D");
}

}  // namespace bitfold
