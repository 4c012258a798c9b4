#include "backends/cpu/products/integer_linear.h"

#include <algorithm>

#include "backends/cpu/for_each_token.h"
#include "backends/cpu/kernels/amx_kernels.h"
#include "backends/cpu/products/row_tasks.h"

namespace bitfold {
namespace {

class IntegerLinear final : public Linear {
 public:
  IntegerLinear(std::vector<IntegerMatrix> matrices, std::unique_ptr<const InputRounding> rounding,
                Runtime& runtime)
      : Linear(matrices.front().columns(), total_rows(matrices)),
        matrices_(std::move(matrices)),
        rounding_(std::move(rounding)),
        runtime_(runtime),
        kernels_(integer_kernels(runtime.isa)) {
    if (!rounding_->fits_int8()) dot_ = Dot::Words;
    for (const IntegerMatrix& matrix : matrices_) {
      dot_ = std::min(dot_, matrix.fastest_dot(rounding_->largest_pair()));
    }
  }

  void apply(ConstFloats x, Floats y) const override {
    const IntegerTokens tokens = round_tokens(x);
    const size_t unpacked_row_bytes = padded_columns() * activation_bytes(dot_);
    const size_t panel_bytes =
        x.rows > kStreamingTokens ? kPanelRows * unpacked_row_bytes : matrices_.front().panel_bytes();
    const size_t task_rows = round_up(
        rows_per_task(out_features(), panel_bytes, x.rows, runtime_.pool.size()), kernels_.tile_rows);
    const auto multiply = [&](const IntegerMatrix& matrix, size_t first_row, Floats outputs) {
      const IntegerPanels panels = matrix.panels(first_row, outputs.columns);
      if (x.rows <= kStreamingTokens) return kernels_.multiply(panels, nullptr, tokens, outputs);
      thread_local Buffer<uint8_t> buffer;
      uint8_t* unpacked = buffer.scratch(task_rows * (unpacked_row_bytes + kCacheLine)).data();
      kernels_.unpack(panels, dot_, unpacked);
      const AmxKernels* amx = dot_ == Dot::Words ? nullptr : amx_kernels(runtime_.isa);
      (amx != nullptr ? amx->multiply_bytes : kernels_.multiply)(panels, unpacked, tokens, outputs);
    };
    for_each_row_run(matrices_, task_rows, y, runtime_.pool, multiply);
  }

 private:
  size_t padded_columns() const { return matrices_.front().padded_columns(); }

  /// The result lives until this thread's next call.
  IntegerTokens round_tokens(ConstFloats x) const {
    thread_local Buffer<uint8_t> operand_buffer;
    thread_local Buffer<float> scale_buffer;
    thread_local Buffer<int32_t> sum_buffer;
    const size_t stride = token_stride(padded_columns() * activation_bytes(dot_));
    const MatrixView<uint8_t> operands{operand_buffer.scratch(round_up(x.rows, kSquareSide) * stride).data(),
                                       x.rows, stride};
    const std::span<float> scales = scale_buffer.scratch(x.rows);
    const std::span<int32_t> sums = sum_buffer.scratch(x.rows);

    for_each_token(runtime_.pool, x.rows, [&](size_t token) {
      thread_local Buffer<int16_t> code_buffer;
      const std::span<int16_t> codes = code_buffer.scratch(padded_columns());
      std::ranges::fill(codes.subspan(x.columns), 0);
      scales[token] = rounding_->round(x.row(token), codes.first(x.columns));
      sums[token] = kernels_.arrange(codes, dot_, operands.row(token).data());
      std::ranges::fill(operands.row(token).subspan(padded_columns() * activation_bytes(dot_)), 0);
    });
    return {dot_, operands, scales.data(), sums.data()};
  }

  std::vector<IntegerMatrix> matrices_;
  std::unique_ptr<const InputRounding> rounding_;
  Runtime& runtime_;
  const IntegerKernels& kernels_;
  Dot dot_ = Dot::SmallBytes;
};

}  // namespace

LinearPtr integer_linear(std::vector<IntegerMatrix> matrices, std::unique_ptr<const InputRounding> rounding,
                         Runtime& runtime) {
  return std::make_unique<IntegerLinear>(std::move(matrices), std::move(rounding), runtime);
}

}  // namespace bitfold
