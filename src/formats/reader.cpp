#include "formats/reader.h"

#include "backends/cpu/products/dense_linear.h"
#include "backends/cuda/host/device_matrix.h"
#include "bitfold/error.h"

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

const CompressedModule* Reader::find(std::string_view module) const {
  std::call_once(indexed_, [this] {
    for (const CompressedModule& each : description().modules) by_name_.emplace(each.name, &each);
  });
  const auto entry = by_name_.find(module);
  return entry == by_name_.end() ? nullptr : entry->second;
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
