#include "formats/slidesparse/tuned_linear.h"

#include <algorithm>
#include <functional>

#include "backends/cpu/for_each_token.h"
#include "backends/cpu/products/dense_linear.h"
#include "backends/cpu/products/float8_linear.h"
#include "backends/cpu/products/integer_linear.h"
#include "base/weight_buffer.h"
#include "formats/slidesparse/slide.h"

namespace bitfold::slidesparse {
namespace {

enum class Kernel { Ternary, Int8, TwoOfFour, Float8, Float };

/// The slid form takes 5 bits a weight at 2:4 and 6.7 at 2:6, and is faster than dense int8 (on Zen 3). At
/// 2:8 it is not, and nor is it without a byte shuffle.
bool sparse_form_wins(const StoredMatrix& matrix, Isa isa) {
  constexpr size_t kWidestGroup = 6;
  if (!matrix.slide() || matrix.slide()->group_size > kWidestGroup || isa == Isa::Portable) return false;
  return code_bits(Coding::TwoOfFour) * matrix.slide()->slid_columns(matrix.columns()) <
         code_bits(Coding::Bytes) * matrix.columns();
}

Kernel kernel_for(const Operand& operand, Isa isa) {
  const StoredMatrix& matrix = operand.matrix;
  if (operand.ternary_magnitudes) return Kernel::Ternary;
  if (is_float8(matrix.dtype())) return Kernel::Float8;
  if (matrix.dtype() != DType::I8) return Kernel::Float;
  return sparse_form_wins(matrix, isa) ? Kernel::TwoOfFour : Kernel::Int8;
}

IntegerMatrix ternary_matrix(const Operand& operand, Runtime& runtime) {
  const StoredMatrix& matrix = operand.matrix;
  const auto read_row = [&](size_t row, std::span<uint8_t> codes) { read_ternary_row(matrix, row, codes); };
  return {matrix.columns(), {-1, 0, 1}, read_row, row_scales(operand), operand.bias, runtime};
}

IntegerMatrix int8_matrix(const Operand& operand, Runtime& runtime) {
  const StoredMatrix& matrix = operand.matrix;
  const auto read_row = [&](size_t row, std::span<uint8_t> codes) {
    const Bytes weights = std::as_writable_bytes(codes);
    matrix.read_row(row, weights);
    to_int8_codes(weights.data(), codes);
  };
  return {matrix.columns(), int8_alphabet(), read_row, matrix.scales(), operand.bias, runtime};
}

IntegerMatrix two_of_four_matrix(const Operand& operand, Runtime& runtime) {
  const StoredMatrix& matrix = operand.matrix;
  const auto read_row = [&](size_t row, std::span<uint8_t> codes) {
    matrix.read_slid_row(row, std::as_writable_bytes(codes));
  };
  return IntegerMatrix::two_of_four(matrix.slide()->slid_columns(matrix.columns()), read_row, matrix.scales(),
                                    operand.bias, runtime);
}

/// Changes each token on its way into a product.
class PreparingLinear final : public Linear {
 public:
  using Prepare = std::function<void(std::span<const float> token, std::span<float> prepared)>;

  PreparingLinear(size_t columns, Prepare prepare, LinearPtr product, Runtime& runtime)
      : Linear(columns, product->out_features()),
        prepare_(std::move(prepare)),
        product_(std::move(product)),
        runtime_(runtime) {}

  void apply(ConstFloats x, Floats y) const override {
    thread_local Matrix buffer;
    buffer.reshape(x.rows, product_->in_features());
    const Floats prepared = buffer;
    for_each_token(runtime_.pool, x.rows, [&](size_t token) { prepare_(x.row(token), prepared.row(token)); });
    product_->apply(prepared, y);
  }

 private:
  Prepare prepare_;
  LinearPtr product_;
  Runtime& runtime_;
};

LinearPtr integer_product(Kernel kernel, std::span<const Operand> operands, Runtime& runtime) {
  const auto load = kernel == Kernel::Ternary ? ternary_matrix
                    : kernel == Kernel::Int8  ? int8_matrix
                                              : two_of_four_matrix;
  std::vector<IntegerMatrix> matrices;
  for (const Operand& operand : operands) {
    matrices.push_back(load(operand, runtime));
    operand.matrix.release();
  }
  const Operand& first = operands.front();
  LinearPtr linear =
      integer_linear(std::move(matrices), integer_rounding(first.activations, runtime.isa), runtime);
  if (linear->in_features() == first.matrix.columns()) return linear;
  const auto lift_token = [pattern = *first.matrix.slide()](std::span<const float> token,
                                                            std::span<float> lifted) {
    lift(pattern, token, lifted);
  };
  return std::make_unique<PreparingLinear>(first.matrix.columns(), lift_token, std::move(linear), runtime);
}

LinearPtr float8_product(std::span<const Operand> operands, Runtime& runtime) {
  std::vector<Float8Matrix> matrices;
  matrices.reserve(operands.size());
  for (const Operand& operand : operands) {
    const StoredMatrix& matrix = operand.matrix;
    const auto read_row = [&](size_t row, std::span<uint8_t> codes) {
      matrix.read_row(row, std::as_writable_bytes(codes));
    };
    matrices.emplace_back(matrix.columns(), matrix.dtype(), read_row, matrix.scales(), operand.bias, runtime);
    matrix.release();
  }
  const Operand& first = operands.front();
  const auto round = [activations = first.activations](std::span<const float> token,
                                                       std::span<float> rounded) {
    std::ranges::copy(token, rounded.begin());
    round_token(activations, rounded);
  };
  return std::make_unique<PreparingLinear>(first.matrix.columns(), round,
                                           float8_linear(std::move(matrices), runtime), runtime);
}

LinearPtr float_product(const Operand& operand, Runtime& runtime) {
  constexpr size_t kRowsPerTask = 64;
  const StoredMatrix& matrix = operand.matrix;
  auto stored = weight_buffer<std::byte>(matrix.rows() * matrix.row_bytes(), runtime.pool);
  runtime.pool.for_each_run(matrix.rows(), kRowsPerTask, [&](size_t first, size_t count) {
    for (size_t row = first; row < first + count; ++row) {
      matrix.read_row(row, {&stored[row * matrix.row_bytes()], matrix.row_bytes()});
    }
  });
  matrix.release();
  return dense_linear(std::move(stored), matrix.dtype(), matrix.rows(), operand.bias, runtime);
}

}  // namespace

std::vector<float> row_scales(const Operand& operand) {
  std::vector<float> scales = operand.matrix.scales();
  if (operand.ternary_magnitudes) {
    for (size_t row = 0; row < scales.size(); ++row) scales[row] *= (*operand.ternary_magnitudes)[row];
  }
  return scales;
}

void read_ternary_row(const StoredMatrix& matrix, size_t row, std::span<uint8_t> codes) {
  thread_local Buffer<std::byte> buffer;
  matrix.read_row(row, buffer.scratch(matrix.row_bytes()));
  with_code_bits(matrix.dtype(), [codes, weights = buffer.data()]<class Code>(Code) {
#pragma omp simd
    for (size_t i = 0; i < codes.size(); ++i) {
      const auto bits = Code::at(weights, i);
      codes[i] = bits == 0 ? 1 : bits >= Code::kSign ? 0 : 2;
    }
  });
}

LinearPtr tuned_linear(std::span<const Operand> operands, Runtime& runtime) {
  const Operand& first = operands.front();
  const Kernel kernel = kernel_for(first, runtime.isa);
  const auto fuses = [&](const Operand& other) {
    return kernel_for(other, runtime.isa) == kernel && kernel != Kernel::Float &&
           other.activations == first.activations && other.matrix.dtype() == first.matrix.dtype();
  };
  if (!std::ranges::all_of(operands.subspan(1), fuses)) {
    std::vector<LinearPtr> parts;
    for (const Operand& operand : operands) parts.push_back(tuned_linear({&operand, 1}, runtime));
    return side_by_side(std::move(parts));
  }
  if (kernel == Kernel::Float) return float_product(first, runtime);
  if (kernel == Kernel::Float8) return float8_product(operands, runtime);
  return integer_product(kernel, operands, runtime);
}

}  // namespace bitfold::slidesparse
