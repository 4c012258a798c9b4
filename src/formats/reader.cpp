#include "formats/reader.h"

#include "bitfold/error.h"
#include "kernels/dense_linear.h"
#include "kernels/device_matrix.h"

namespace bitfold {

LinearPtr Reader::exact_linear(const Projection& projection, Runtime& runtime) const {
  return dense_linear(decode_all(projection.module, runtime.pool), projection.bias, runtime);
}

std::vector<device::Matrix> Reader::device_matrices(const Projection& projection,
                                                    Runtime& /*runtime*/) const {
  const CompressedModule& module = projection.module;
  throw Error("--device cuda",
              "module " + module.name + " is " + module.scheme + ", which runs only on the CPU",
              "use --device cpu");
}

Matrix Reader::decode_all(const CompressedModule& module, ThreadPool& pool) const {
  constexpr size_t kRowsPerTask = 64;
  Matrix weights(module.out_features(), module.in_features());
  pool.for_each_run(weights.rows(), kRowsPerTask, [&](size_t first, size_t count) {
    decode(module, first, weights.view().slice_rows(first, count));
  });
  return weights;
}

}  // namespace bitfold
