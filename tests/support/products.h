// A reader's modules, decoded or ready to run.
#pragma once

#include "backends/backend.h"
#include "formats/reader.h"
#include "weights/decode.h"

namespace bitfold::test {

inline Matrix decoded(const Reader& reader, const CompressedModule& module) {
  ThreadPool pool(2);
  return decode_all(reader.matrix(module, pool), pool);
}

inline CodedMatrix runnable(const Reader& reader, const CompressedModule& module,
                            std::vector<float> bias = {}) {
  ThreadPool pool(1);
  CodedMatrix matrix = reader.matrix(module, pool);
  reader.add_rounding(module, std::nullopt, matrix);
  matrix.bias = std::move(bias);
  return matrix;
}

}  // namespace bitfold::test
