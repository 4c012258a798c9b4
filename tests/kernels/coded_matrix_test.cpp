#include <fmt/core.h>
#include <gmock/gmock.h>

#include "backends/backend.h"
#include "backends/cpu/products/byte_codebooks.h"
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

TEST(CodedMatrix, ABatchGivesEachTokenItsOwnSumsToTheBit) {
  std::mt19937 random(4);
  std::vector<CodedMatrix> matrices = random_block_matrices(37);
  for (const size_t group : {16, 32, 48, 128})
    matrices.push_back({.rows = 37, .input = {384}, .terms = {{384, random_affine_term(4, group)}}});
  for (const CodedMatrix& matrix : matrices) {
    Matrix x = random_matrix(11, matrix.columns(), random);
    for (float& value : x.values()) value *= random() % 100 == 0 ? 90.0F : 1.0F;
    for (const Isa isa : available_isas()) {
      if (isa == Isa::Amx) continue;  // its batches are in bfloat16
      const Matrix all = product({&matrix, 1}, x, {.isa = isa});
      for (const size_t tokens : {1, 7}) {
        const Matrix few = product({&matrix, 1}, x.view().slice_rows(2, tokens), {.isa = isa});
        EXPECT_EQ(relative_l2(few, all.view().slice_rows(2, tokens)), 0)
            << matrix.name << ", " << isa_name(isa);
      }
    }
  }
}

VectorTerm random_byte_term(size_t vector_len, size_t centroid_bits, size_t residual_bits,
                            std::mt19937& random) {
  const auto codebook = [&](size_t bits, int reach) {
    std::vector<float> values(vector_len << bits);
    for (float& value : values)
      value = static_cast<float>(static_cast<int>(random() % (2 * reach + 1)) - reach) / 32;
    return values;
  };
  const auto read_fields = [bits = centroid_bits + residual_bits](size_t row, std::span<uint32_t> fields) {
    std::mt19937 of_row(static_cast<uint32_t>(row));
    for (uint32_t& field : fields) field = static_cast<uint32_t>(of_row() % (1U << bits));
  };
  return {vector_len,
          centroid_bits,
          residual_bits,
          DType::BF16,
          codebook(centroid_bits, residual_bits > 0 ? 100 : 127),
          residual_bits > 0 ? codebook(residual_bits, 27) : std::vector<float>{},
          read_fields};
}

TEST(CodedMatrix, CodebooksOfBytesFollowTheirDefinition) {
  std::mt19937 random(3);
  for (size_t trial = 0; trial < 33; ++trial) {
    const size_t columns = std::array<size_t, 3>{1 + random() % 200, 576, 1280}[trial % 3];
    const VectorTerm term =
        random_byte_term(trial % 3 == 0 ? 1 : 2 + random() % 7, trial / 3, trial % 9, random);
    const CodedMatrix matrix{.rows = 1 + random() % 150, .input = {columns}, .terms = {{columns, term}}};
    Runtime runtime;
    ASSERT_NE(byte_codebook_linear(term, matrix.rows, columns, runtime), nullptr);
    for (const size_t tokens : {1, 3, 11}) {
      // Rounding leaves signs and outliers as they are.
      Matrix x = random_matrix(tokens, columns, random);
      for (float& value : x.values())
        value = random() % 300 == 0 && columns > 100 ? 512 : std::copysign(1.0F, value);
      const Matrix expected = product({&matrix, 1}, x, {.exact = true});
      for (const Isa isa : available_isas()) {
        if (gathering_is_faster(term, isa)) continue;
        EXPECT_LT(relative_l2(product({&matrix, 1}, x, {.isa = isa}), expected), 1e-5)
            << trial << ", " << isa_name(isa);
      }
    }
  }
}

TEST(CodedMatrix, GatheredCodebooksFollowTheirDefinitionInAnyCompany) {
  std::mt19937 random(5);
  // On both sides of `kMostSmallValues`, and of each width of register.
  std::vector<std::array<size_t, 3>> shapes = {{1, 14, 0}, {1, 13, 13}, {1, 14, 1}, {2, 0, 12},
                                               {4, 12, 0}, {4, 11, 11}, {4, 12, 2}, {8, 10, 10}};
  for (size_t length = 1; length <= 20; ++length) shapes.push_back({length, random() % 10, random() % 9});
  for (const auto& [length, centroid_bits, residual_bits] : shapes) {
    VectorTerm term = random_byte_term(length, centroid_bits, residual_bits, random);
    term.centroids[0] = 0x1p-12F;  // off the grid of bytes
    const size_t columns = 1 + random() % 1200;
    const CodedMatrix matrix{.rows = 1 + random() % 70, .input = {columns}, .terms = {{columns, term}}};
    const Matrix x = random_matrix(11, columns, random);
    const Matrix expected = product({&matrix, 1}, x, {.exact = true});
    for (const Isa isa : available_isas()) {
      SCOPED_TRACE(
          fmt::format("v{}, {} and {} bits, {}", length, centroid_bits, residual_bits, isa_name(isa)));
      const Matrix eight = product({&matrix, 1}, x.view().slice_rows(0, 8), {.isa = isa});
      const Matrix one = product({&matrix, 1}, x.view().slice_rows(4, 1), {.isa = isa});
      EXPECT_LT(relative_l2(eight, expected.view().slice_rows(0, 8)), 1e-5);
      EXPECT_EQ(relative_l2(one, eight.view().slice_rows(4, 1)), 0);
      EXPECT_LT(relative_l2(product({&matrix, 1}, x, {.isa = isa}), expected), 0.01);
    }
  }
}

TEST(CodedMatrix, CodebooksThatBytesWouldChangeAreGathered) {
  std::mt19937 random(3);
  Runtime runtime;
  for (const float stray : {1.0F / 64, 4.0F}) {
    VectorTerm term = random_byte_term(4, 8, 8, random);
    term.centroids[5] = stray;
    EXPECT_EQ(byte_codebook_linear(term, 8, 32, runtime), nullptr);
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
