#pragma once

#include "backends/cpu/products/integer_matrix.h"
#include "weights/coded_matrix.h"

namespace bitfold {

inline Alphabet int8_alphabet() {
  const std::vector<float>& values = int8_codebook()->centroids;
  return {values.begin(), values.end()};
}

}  // namespace bitfold
