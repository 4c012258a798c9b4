#include <algorithm>

#include "base/weight_buffer.h"
#include "formats/slidesparse/kernels.h"
#include "formats/slidesparse/tuned_linear.h"
#include "kernels/float_kernels.h"
#include "kernels/panel.h"

namespace bitfold::slidesparse {
namespace {

size_t total_rows(std::span<const Operand> operands) {
  size_t rows = 0;
  for (const Operand& operand : operands) rows += operand.matrix.rows();
  return rows;
}

/// A few tokens widen the weights in registers. A batch widens some rows at a time for the dense product.
class Float8Linear final : public Linear {
 public:
  Float8Linear(std::span<const Operand> operands, Runtime& runtime)
      : Linear(operands.front().matrix.columns(), total_rows(operands)),
        dtype_(operands.front().matrix.dtype()),
        activations_(operands.front().activations),
        columns_(round_up(in_features(), kFloat8ColumnAlignment)),
        pairs_(weight_buffer<uint16_t>(out_features() * columns_ / 2, runtime.pool)),
        zeros_(out_features()),
        runtime_(runtime),
        kernels_(float8_kernels(runtime.isa)) {
    for (const Operand& operand : operands) append(operand);
  }

  void apply(ConstFloats x, Floats y) const override {
    const ConstFloats tokens = round_tokens(x);
    const bool streams = x.rows <= kStreamingTokens;
    const size_t panel_bytes = kPanelRows * columns_ * (streams ? 1 : sizeof(float));
    const size_t task_rows = rows_per_task(out_features(), panel_bytes, x.rows, runtime_.pool.size());
    runtime_.pool.for_each_run(out_features(), task_rows, [&](size_t first, size_t rows) {
      const Floats outputs = y.slice_columns(first, rows);
      streams ? stream(first, tokens, outputs) : multiply_widened(first, tokens, outputs);
      for (size_t token = 0; token < x.rows; ++token) {
        float* sums = outputs.row(token).data();
#pragma omp simd
        for (size_t i = 0; i < rows; ++i) sums[i] = sums[i] * scales_[first + i] + bias_[first + i];
      }
    });
  }

 private:
  std::span<const uint16_t> row(size_t index) const { return {&pairs_[index * columns_ / 2], columns_ / 2}; }

  void append(const Operand& operand) {
    const size_t half = columns_ / 2;
    uint16_t* pairs = &pairs_[scales_.size() * half];
    runtime_.pool.for_each_run(operand.matrix.rows(), kPanelRows, [&](size_t first, size_t count) {
      std::vector<uint8_t> codes(columns_);
      for (size_t index = first; index < first + count; ++index) {
        operand.matrix.read_row(index, std::as_writable_bytes(std::span(codes)).first(in_features()));
#pragma omp simd
        for (size_t i = 0; i < half; ++i) {
          pairs[index * half + i] = static_cast<uint16_t>(codes[i] | codes[half + i] << 8);
        }
      }
    });
    operand.matrix.release();
    for (const float scale : operand.matrix.scales()) scales_.push_back(scale * float8_unit(dtype_));
    bias_.insert(bias_.end(), operand.bias.begin(), operand.bias.end());
    bias_.resize(scales_.size());
  }

  /// The result is padded, and lives until this thread's next call.
  ConstFloats round_tokens(ConstFloats x) const {
    constexpr size_t kTokensPerTask = 8;
    thread_local Matrix buffer;
    buffer.reshape(x.rows, columns_);
    const Floats tokens = buffer;
    runtime_.pool.for_each_run(x.rows, kTokensPerTask, [&](size_t first, size_t count) {
      for (size_t token = first; token < first + count; ++token) {
        const std::span<float> values = tokens.row(token);
        std::fill(std::ranges::copy(x.row(token), values.begin()).out, values.end(), 0.0F);
        round_token(activations_, values);
      }
    });
    return tokens;
  }

  void stream(size_t first_row, ConstFloats x, Floats y) const {
    for (size_t i = 0; i < y.columns; ++i) {
      for (size_t token = 0; token < x.rows; ++token) {
        y.row(token)[i] = kernels_.dot(dtype_, row(first_row + i), x.row(token).data());
      }
    }
  }

  void multiply_widened(size_t first_row, ConstFloats x, Floats y) const {
    thread_local Buffer<Float16> half_buffer;
    thread_local Buffer<float> panel_buffer;
    const std::span<Float16> halves = half_buffer.scratch(y.columns * columns_);
    for (size_t i = 0; i < y.columns; ++i) kernels_.widen(dtype_, row(first_row + i), &halves[i * columns_]);
    float_kernels(runtime_.isa)
        .multiply({std::as_bytes(halves).data(), DType::F16, y.columns, columns_}, zeros_.data(), x, y,
                  panel_buffer.scratch(round_up(y.columns, kPanelRows) * columns_).data());
  }

  DType dtype_;
  Activations activations_;
  size_t columns_;
  Buffer<uint16_t> pairs_;
  std::vector<float> scales_;
  std::vector<float> bias_;
  /// The dense product's bias: the real one comes after the scale.
  std::vector<float> zeros_;
  Runtime& runtime_;
  const Float8Kernels& kernels_;
};

}  // namespace

LinearPtr float8_linear(std::span<const Operand> operands, Runtime& runtime) {
  return std::make_unique<Float8Linear>(operands, runtime);
}

}  // namespace bitfold::slidesparse
