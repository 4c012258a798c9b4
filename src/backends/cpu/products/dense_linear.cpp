#include "backends/cpu/products/dense_linear.h"

#include "backends/cpu/kernels/float_kernels.h"
#include "backends/cpu/kernels/panel.h"
#include "backends/cpu/products/bfloat16_tokens.h"

namespace bitfold {
namespace {

class DenseLinear final : public Linear {
 public:
  /// What it returns lasts until the thread's next call.
  using Rows = std::function<DenseRows(size_t first, size_t count)>;

  DenseLinear(size_t outputs, size_t inputs, DType dtype, Rows rows, std::vector<float> bias,
              Runtime& runtime)
      : Linear(inputs, outputs),
        rounds_batches_(dtype == DType::BF16 && has_bfloat16(runtime.isa) && !runtime.exact),
        rows_(std::move(rows)),
        bias_(std::move(bias)),
        runtime_(runtime) {
    bias_.resize(outputs);
  }

  void apply(ConstFloats x, Floats y) const override {
    const size_t columns = in_features();
    const size_t task_rows =
        rows_per_task(out_features(), kPanelRows * columns * sizeof(float), x.rows, runtime_.pool.size());
    if (rounds_batches_ && x.rows > kStreamingTokens)
      return apply_rounded(x, y, round_up(task_rows, kSquareSide));
    runtime_.pool.for_each_run(out_features(), task_rows, [&](size_t first, size_t count) {
      thread_local Buffer<float> panels;
      float_kernels(runtime_.isa)
          .multiply(rows_(first, count), &bias_[first], x, y.slice_columns(first, count),
                    panels.scratch(task_rows * columns).data());
    });
  }

 private:
  void apply_rounded(ConstFloats x, Floats y, size_t task_rows) const {
    const MatrixView<const BFloat16> tokens = bfloat16_tokens(x, runtime_);
    runtime_.pool.for_each_run(out_features(), task_rows, [&](size_t first, size_t count) {
      thread_local Buffer<BFloat16> pairs;
      bfloat16_kernels(runtime_.isa)
          ->multiply(rows_(first, count), &bias_[first], tokens, y.slice_columns(first, count),
                     pairs.scratch(task_rows * tokens.columns).data());
    });
  }

  bool rounds_batches_;
  Rows rows_;
  std::vector<float> bias_;
  Runtime& runtime_;
};

LinearPtr stored_linear(DenseRows all, std::shared_ptr<const void> owner, std::vector<float> bias,
                        Runtime& runtime) {
  auto rows = [all, owner = std::move(owner)](size_t first, size_t count) {
    return DenseRows{all.data + first * all.columns * dtype_size(all.dtype), all.dtype, count, all.columns};
  };
  return std::make_unique<DenseLinear>(all.rows, all.columns, all.dtype, std::move(rows), std::move(bias),
                                       runtime);
}

}  // namespace

LinearPtr dense_linear(const Tensor& weight, std::vector<float> bias, Runtime& runtime) {
  const DenseRows rows{weight.data, weight.expect_dense_float().dtype, weight.rows(), weight.columns()};
  return stored_linear(rows, weight.copy ? weight.copy : weight.file, std::move(bias), runtime);
}

LinearPtr dense_linear(Matrix weight, std::vector<float> bias, Runtime& runtime) {
  const auto owned = std::make_shared<const Matrix>(std::move(weight));
  const DenseRows rows{std::as_bytes(owned->values()).data(), DType::F32, owned->rows(), owned->columns()};
  return stored_linear(rows, owned, std::move(bias), runtime);
}

LinearPtr dense_linear(Buffer<std::byte> stored, DType dtype, size_t rows, std::vector<float> bias,
                       Runtime& runtime) {
  const auto owned = std::make_shared<const Buffer<std::byte>>(std::move(stored));
  const DenseRows weights{owned->data(), dtype, rows, owned->size() / dtype_size(dtype) / rows};
  return stored_linear(weights, owned, std::move(bias), runtime);
}

LinearPtr decoding_linear(size_t rows, size_t columns, RowDecoder decode, std::vector<float> bias,
                          Runtime& runtime) {
  auto decoded = [columns, decode = std::move(decode)](size_t first, size_t count) {
    thread_local Matrix buffer;
    buffer.reshape(count, columns);
    decode(first, buffer);
    return DenseRows{std::as_bytes(buffer.values()).data(), DType::F32, count, columns};
  };
  return std::make_unique<DenseLinear>(rows, columns, DType::F32, std::move(decoded), std::move(bias),
                                       runtime);
}

}  // namespace bitfold
