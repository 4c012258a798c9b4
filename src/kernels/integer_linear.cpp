#include "kernels/integer_linear.h"

#include <algorithm>

namespace bitfold {
namespace {

size_t total_rows(const std::vector<IntegerMatrix>& matrices) {
  size_t rows = 0;
  for (const IntegerMatrix& matrix : matrices) rows += matrix.rows();
  return rows;
}

class IntegerLinear final : public Linear {
 public:
  IntegerLinear(std::vector<IntegerMatrix> matrices, std::unique_ptr<const InputRounding> rounding,
                Runtime& runtime)
      : Linear(matrices.front().columns(), total_rows(matrices)),
        matrices_(std::move(matrices)),
        rounding_(std::move(rounding)),
        runtime_(runtime),
        kernels_(integer_kernels(runtime.isa)) {
    for (const IntegerMatrix& matrix : matrices_) {
      dot_ = std::min(dot_, matrix.fastest_dot(rounding_->largest_code()));
    }
  }

  void apply(ConstFloats x, Floats y) const override {
    const IntegerTokens tokens = round_tokens(x);
    const size_t unpacked_row_bytes = padded_columns() * activation_bytes(dot_);
    const size_t panel_bytes =
        x.rows > kStreamingTokens ? kPanelRows * unpacked_row_bytes : matrices_.front().panel_bytes();
    const size_t task_rows = rows_per_task(out_features(), panel_bytes, x.rows, runtime_.pool.size());

    size_t tasks = 0;
    for (const IntegerMatrix& matrix : matrices_) tasks += ceil_div(matrix.rows(), task_rows);
    runtime_.pool.for_each(tasks, [&](size_t task) {
      const IntegerMatrix* matrix = matrices_.data();
      size_t first_output = 0;
      for (; task * task_rows >= matrix->rows(); ++matrix) {
        task -= ceil_div(matrix->rows(), task_rows);
        first_output += matrix->rows();
      }
      const size_t first_row = task * task_rows;
      const size_t rows = std::min(task_rows, matrix->rows() - first_row);
      thread_local Buffer<uint8_t> unpacked;
      kernels_.multiply(matrix->panels(first_row, rows), tokens,
                        y.slice_columns(first_output + first_row, rows),
                        unpacked.scratch(task_rows * unpacked_row_bytes).data());
    });
  }

 private:
  size_t padded_columns() const { return matrices_.front().padded_columns(); }

  /// The result lives until this thread's next call.
  IntegerTokens round_tokens(ConstFloats x) const {
    thread_local Buffer<uint8_t> operand_buffer;
    thread_local Buffer<float> scale_buffer;
    thread_local Buffer<int32_t> sum_buffer;
    // An odd number of cache lines between tokens keeps a tile's tokens out of each other's cache sets.
    const size_t stride = (ceil_div(padded_columns() * activation_bytes(dot_), kLineBytes) | 1) * kLineBytes;
    const MatrixView<uint8_t> operands{operand_buffer.scratch(x.rows * stride).data(), x.rows, stride};
    const std::span<float> scales = scale_buffer.scratch(x.rows);
    const std::span<int32_t> sums = sum_buffer.scratch(x.rows);

    constexpr size_t kTokensPerTask = 8;
    runtime_.pool.for_each_run(x.rows, kTokensPerTask, [&](size_t first, size_t count) {
      thread_local Buffer<int16_t> code_buffer;
      const std::span<int16_t> codes = code_buffer.scratch(padded_columns());
      std::ranges::fill(codes.subspan(x.columns), 0);
      for (size_t token = first; token < first + count; ++token) {
        scales[token] = rounding_->round(x.row(token), codes.first(x.columns));
        sums[token] = kernels_.arrange(codes, dot_, operands.row(token).data());
      }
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
