// Runs single modules of a checkpoint on given inputs, so that a test can judge a format layer by layer.
#include <cstdio>

#include <fmt/core.h>

#include "containers/safetensors/tensor_writer.h"
#include "jobs/stored_weights.h"

namespace bitfold {
namespace {

/// For each pair "x.MODULE" and "y.MODULE" in `cases`, saves what bitfold makes of that x as that y.
void apply_layers(const fs::path& model, const fs::path& cases, const fs::path& output, Runtime& runtime) {
  const StoredWeights weights(model, runtime);
  const Checkpoint inputs(cases);
  std::vector<TensorSpec> results;
  for (const Tensor& tensor : inputs.tensors()) {
    if (tensor.name.starts_with("y.")) results.push_back({tensor.name, DType::F32, tensor.shape});
  }
  save_safetensors(output, results, [&](const TensorWriter& writer) {
    for (const TensorSpec& result : results) {
      const std::string module = result.name.substr(2);
      const Tensor& stored = inputs.at("x." + module);
      Matrix x(stored.rows(), stored.columns());
      Matrix y(stored.rows(), result.columns());
      stored.read_rows(0, x.values());
      weights.linear({x.columns(), {{module, y.columns()}}})->apply(x, y);
      writer.write_floats(result.name, 0, y.values());
    }
  });
}

}  // namespace
}  // namespace bitfold

int main(int argc, char** argv) try {
  if (argc != 6) {
    fmt::print(stderr,
               "usage: bitfold-apply-layer MODEL CASES.safetensors OUT.safetensors ISA exact|tuned\n");
    return 2;
  }
  bitfold::Runtime runtime({.isa = bitfold::require_isa(argv[4]), .exact = argv[5] == std::string("exact")});
  bitfold::apply_layers(argv[1], argv[2], argv[3], runtime);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bitfold-apply-layer: %s\n", error.what());
  return 1;
}
