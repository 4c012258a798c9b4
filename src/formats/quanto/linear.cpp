#include "formats/quanto/linear.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/for_each_token.h"
#include "backends/cpu/kernels/vector_kernels.h"
#include "backends/cpu/products/float8_linear.h"
#include "backends/cpu/products/grouped_linear.h"
#include "backends/cpu/products/integer_linear.h"
#include "formats/quanto/kernels.h"

namespace bitfold::quanto {
namespace {

/// qint8 activations, whose codes go into the integer product as they are.
class StaticRounding final : public InputRounding {
 public:
  StaticRounding(float scale, Isa isa) : scale_(scale), isa_(isa) {}

  int largest_code() const override { return 128; }
  bool fits_int8() const override { return true; }

  float round(std::span<const float> token, std::span<int16_t> codes) const override {
    quanto_kernels(isa_).quantize_activations(token, scale_, codes.data());
    const float total = vector_kernels(isa_).magnitudes(token).total;
    return std::isnan(total) ? total : scale_;
  }

 private:
  float scale_;
  Isa isa_;
};

class RoundedLinear final : public Linear {
 public:
  enum class Input { Rounded, LeftToProduct };

  RoundedLinear(std::span<const Operand> operands, Input input, LinearPtr product, Runtime& runtime)
      : Linear(product->in_features(), product->out_features()),
        input_(input),
        product_(std::move(product)),
        runtime_(runtime) {
    parts_.reserve(operands.size());
    for (const Operand& operand : operands) {
      parts_.push_back({operand.module.layout().rows, *operand.module.activation_scales()});
    }
  }

  void apply(ConstFloats x, Floats y) const override {
    product_->apply(input_ == Input::Rounded ? round_input(x) : x, y);
    for_each_token(runtime_.pool, y.rows, [&](size_t token) {
      float* outputs = y.row(token).data();
      for (const auto& [width, scales] : parts_) {
        kernels().round_activations({outputs, width}, scales.output, scales.type->dtype, outputs);
        outputs += width;
      }
    });
  }

 private:
  struct Part {
    size_t width;
    ActivationScales scales;
  };

  const QuantoKernels& kernels() const { return quanto_kernels(runtime_.isa); }

  /// The result lives until this thread's next call.
  ConstFloats round_input(ConstFloats x) const {
    thread_local Matrix buffer;
    buffer.reshape(x.rows, x.columns);
    const Floats rounded = buffer;
    const ActivationScales& scales = parts_.front().scales;
    for_each_token(runtime_.pool, x.rows, [&](size_t token) {
      kernels().round_activations(x.row(token), scales.input, scales.type->dtype, rounded.row(token).data());
    });
    return rounded;
  }

  std::vector<Part> parts_;
  Input input_;
  LinearPtr product_;
  Runtime& runtime_;
};

LinearPtr int8_product(std::span<const Operand> operands, std::unique_ptr<const InputRounding> rounding,
                       Runtime& runtime) {
  std::vector<IntegerMatrix> matrices;
  matrices.reserve(operands.size());
  for (const Operand& operand : operands) {
    const StoredModule& module = operand.module;
    const auto read_row = [&](size_t row, std::span<uint8_t> codes) {
      module.read_codes(row, codes);
      to_int8_codes(std::as_bytes(codes).data(), codes);
    };
    matrices.emplace_back(module.layout().columns, int8_alphabet(), read_row, module.scales(), operand.bias,
                          runtime);
    module.release();
  }
  return integer_linear(std::move(matrices), std::move(rounding), runtime);
}

LinearPtr float8_product(std::span<const Operand> operands, Runtime& runtime) {
  std::vector<Float8Matrix> matrices;
  matrices.reserve(operands.size());
  for (const Operand& operand : operands) {
    const StoredModule& module = operand.module;
    const auto read_row = [&](size_t row, std::span<uint8_t> codes) { module.read_codes(row, codes); };
    matrices.emplace_back(module.layout().columns, module.layout().type.dtype, read_row, module.scales(),
                          operand.bias, runtime);
    module.release();
  }
  return float8_linear(std::move(matrices), runtime);
}

LinearPtr grouped_product(std::span<const Operand> operands, Runtime& runtime) {
  std::vector<GroupedMatrix> matrices;
  matrices.reserve(operands.size());
  for (const Operand& operand : operands) {
    const StoredModule& module = operand.module;
    const Layout& layout = module.layout();
    const auto read_row = [&](size_t row, const GroupedMatrix::Row& target) {
      module.read_codes(row, target.codes);
      module.read_scales(row, target.scales);
      module.read_shifts(row, target.shifts);
      if (layout.type.is_affine()) return;
      to_int8_codes(std::as_bytes(target.codes).data(), target.codes);
      std::ranges::transform(target.scales, target.shifts.begin(), [](float scale) { return 128 * scale; });
    };
    matrices.emplace_back(GroupedMatrix::Layout{layout.rows, layout.columns, module.group_columns(),
                                                layout.type.bits, module.factor_type()},
                          read_row, operand.bias, runtime);
    module.release();
  }
  return grouped_linear(std::move(matrices), runtime);
}

bool can_fuse(const StoredModule& left, const StoredModule& right) {
  const auto key = [](const StoredModule& module) {
    const ActivationScales scales = module.activation_scales().value_or(ActivationScales{});
    return std::tuple(&module.layout().type, module.group_columns(), scales.type, scales.input);
  };
  return key(left) == key(right);
}

LinearPtr fused_linear(std::span<const Operand> operands, Runtime& runtime) {
  const StoredModule& first = operands.front().module;
  const QType& weights = first.layout().type;
  if (weights.is_affine()) return with_activations(operands, grouped_product(operands, runtime), runtime);
  if (weights.is_float8()) return with_activations(operands, float8_product(operands, runtime), runtime);

  const std::optional<ActivationScales> scales = first.activation_scales();
  // Where bytes multiply at full range, they are at least twice as fast as 16-bit activations.
  if (!scales && GroupedMatrix::takes_bytes(runtime.isa)) return grouped_product(operands, runtime);
  if (!scales || scales->type->is_float8()) {
    return with_activations(operands, int8_product(operands, fine_rounding(runtime.isa), runtime), runtime);
  }
  return std::make_unique<RoundedLinear>(
      operands, RoundedLinear::Input::LeftToProduct,
      int8_product(operands, std::make_unique<StaticRounding>(scales->input, runtime.isa), runtime), runtime);
}

}  // namespace

LinearPtr with_activations(std::span<const Operand> operands, LinearPtr product, Runtime& runtime) {
  if (!operands.front().module.activation_scales()) return product;
  return std::make_unique<RoundedLinear>(operands, RoundedLinear::Input::Rounded, std::move(product),
                                         runtime);
}

LinearPtr tuned_linear(std::span<const Operand> operands, Runtime& runtime) {
  std::vector<LinearPtr> parts;
  while (!operands.empty()) {
    size_t count = 1;
    while (count < operands.size() && can_fuse(operands.front().module, operands[count].module)) ++count;
    parts.push_back(fused_linear(operands.first(count), runtime));
    operands = operands.subspan(count);
  }
  return side_by_side(std::move(parts));
}

}  // namespace bitfold::quanto
