#include <gmock/gmock.h>

#include "backends/backend.h"
#include "support/random_blocks.h"
#include "support/random_matrices.h"
#include "weights/decode.h"

namespace bitfold::test {
namespace {

Matrix product(std::span<const CodedMatrix> matrices, ConstFloats x, const RuntimeOptions& options) {
  Runtime runtime(options);
  const LinearPtr linear = make_linear(matrices, runtime);
  Matrix y(x.rows, linear->out_features());
  linear->apply(x, y);
  return y;
}

TEST(CodedMatrix, EveryTermAndWidthFollowsItsDefinition) {
  std::mt19937 random(2);
  const std::vector<CodedMatrix> matrices = random_coded_matrices(37, 96);
  for (const size_t tokens : {2, 11}) {
    const Matrix x = random_matrix(tokens, 96, random);
    const Matrix expected = product(matrices, x, {.exact = true});
    for (const Isa isa : available_isas()) {
      const Matrix actual = product(matrices, x, {.isa = isa});
      for (size_t i = 0; i < matrices.size(); ++i) {
        EXPECT_LT(
            relative_l2(actual.view().slice_columns(37 * i, 37), expected.view().slice_columns(37 * i, 37)),
            0.012)
            << matrices[i].name << ", " << isa_name(isa);
      }
    }
  }
}

TEST(CodedMatrix, EveryBlockTypeFollowsItsDefinition) {
  std::mt19937 random(2);
  for (const CodedMatrix& matrix : random_block_matrices(37)) {
    for (const size_t tokens : {1, 3, 11}) {
      Matrix x = random_matrix(tokens, matrix.columns(), random);
      x.row(0)[17] = 90;  // an outlier
      const Matrix expected = product({&matrix, 1}, x, {.exact = true});
      for (const Isa isa : available_isas()) {
        EXPECT_LT(relative_l2(product({&matrix, 1}, x, {.isa = isa}), expected), 0.01)
            << matrix.name << ", " << isa_name(isa);
      }
    }
  }
}

TEST(CodedMatrix, WhatNoKernelTakesIsDecodedAsItRuns) {
  const CodedMatrix mixed{
      .rows = 5,
      .input = {50},
      .terms = {{30, random_affine_term(5, 16)}, {20, TableTerm{int8_codebook(), random_codes(256)}}}};
  ThreadPool pool(1);
  const Matrix weights = decode_all(mixed, pool);
  Matrix x(1, 50);
  x.row(0)[29] = 1;
  x.row(0)[30] = 2;
  const Matrix y = product({&mixed, 1}, x, {});
  for (size_t row = 0; row < mixed.rows; ++row)
    EXPECT_EQ(y.row(0)[row], weights.row(row)[29] + 2 * weights.row(row)[30]);
}

}  // namespace
}  // namespace bitfold::test
