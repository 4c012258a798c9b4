#include "backends/cpu/products/table_linear.h"

#include "backends/cpu/products/integer_linear.h"
#include "backends/cpu/products/level_pairing.h"
#include "backends/cpu/products/staged_linear.h"
#include "weights/sliding.h"

namespace bitfold {
namespace {

static_assert(kMaxIntegerWidth * INT8_MAX <= static_cast<size_t>(InputRounding::kMaxTotalMagnitude));

const TableTerm& table_of(const CodedMatrix& matrix) { return *matrix.only_term<TableTerm>(); }

std::vector<float> row_scales(const CodedMatrix& matrix, float unit) {
  std::vector<float> scales = matrix.scales;
  scales.resize(matrix.rows, 1);
  for (float& scale : scales) scale *= unit;
  return scales;
}

IntegerMatrix slid_matrix(const CodedMatrix& matrix, Runtime& runtime) {
  const auto read_row = [&](size_t row, std::span<uint8_t> slid) {
    read_slid_row(table_of(matrix), matrix.columns(), row, std::as_writable_bytes(slid));
  };
  return IntegerMatrix::two_of_four(Sparsity{table_of(matrix).sparse_group}.slid_columns(matrix.columns()),
                                    read_row, row_scales(matrix, 1), matrix.bias, runtime);
}

LinearPtr slid_linear(std::span<const CodedMatrix> matrices, Runtime& runtime) {
  const InputStage& input = matrices.front().input;
  std::vector<IntegerMatrix> slid;
  for (const CodedMatrix& matrix : matrices) slid.push_back(slid_matrix(matrix, runtime));
  LinearPtr product = integer_linear(std::move(slid), integer_rounding(input, runtime.isa), runtime);
  if (product->in_features() == input.features) return product;
  const auto lift_token = [sparsity = Sparsity{table_of(matrices.front()).sparse_group}](
                              std::span<const float> token, std::span<float> lifted) {
    lift(sparsity, token, lifted);
  };
  return with_preparation(input.features, lift_token, std::move(product), runtime);
}

}  // namespace

// The slid form takes 5 bits a weight at 2:4 and 6.7 at 2:6, and is faster than dense int8 if there is a byte
// shuffle. At 2:8 it would take 7.5, where `Coding::SixOfEight` takes 7.
bool is_faster_slid(const CodedMatrix& matrix, Isa isa) {
  constexpr size_t kWidestGroup = 6;
  const size_t group = table_of(matrix).sparse_group;
  if (group == 0 || group > kWidestGroup || isa == Isa::Portable) return false;
  if (matrix.input.transform || !has_integer_codes(matrix.input)) return false;
  return code_bits(Coding::TwoOfFour) * Sparsity{group}.slid_columns(matrix.columns()) <
         code_bits(Coding::Plain8) * matrix.columns();
}

LinearPtr table_linear(std::span<const CodedMatrix> matrices, Runtime& runtime) {
  if (is_faster_slid(matrices.front(), runtime.isa)) return slid_linear(matrices, runtime);
  const InputStage& input = matrices.front().input;
  const auto* direction = std::get_if<RoundDirection>(&input.rounding);
  const ByteProducts products = integer_kernels(runtime.isa).byte_products;
  std::vector<LevelChoices> choices;
  for (const CodedMatrix& matrix : matrices) choices.push_back(int8_levels(*table_of(matrix).codebook));
  const LevelPairing pairing = pair_levels(
      direction != nullptr ? int8_levels(*direction->codebook) : LevelChoices{}, choices, products);

  std::vector<IntegerMatrix> held;
  held.reserve(matrices.size());
  for (const CodedMatrix& matrix : matrices) {
    const IntegerLevels& levels = *pairing.weights[held.size()];
    const bool six_of_eight = table_of(matrix).sparse_group == 8 && runtime.isa != Isa::Portable;
    held.emplace_back(input.features, Alphabet(levels.codes.begin(), levels.codes.end()),
                      table_of(matrix).read_codes, row_scales(matrix, levels.scale), matrix.bias, runtime,
                      six_of_eight);
  }
  if (direction != nullptr) {
    const std::optional<int> pair_limit = narrowed_pair_limit(pairing, input.features, products);
    return integer_linear(std::move(held),
                          direction_rounding(input, pairing.activations, pair_limit, runtime.isa), runtime);
  }
  if (has_integer_codes(input))
    return integer_linear(std::move(held), integer_rounding(input, runtime.isa), runtime);
  return with_input_stage(input, integer_linear(std::move(held), fine_rounding(runtime.isa), runtime),
                          runtime);
}

}  // namespace bitfold
