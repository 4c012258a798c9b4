#include "kernels/dense_linear.h"

#include "kernels/float_kernels.h"
#include "kernels/panel.h"

namespace bitfold {
namespace {

class DenseLinear final : public Linear {
 public:
  DenseLinear(DenseRows weights, std::shared_ptr<const void> owner, std::vector<float> bias, Runtime& runtime)
      : Linear(weights.columns, weights.rows),
        weights_(weights),
        owner_(std::move(owner)),
        bias_(std::move(bias)),
        runtime_(runtime) {
    bias_.resize(weights.rows);
  }

  void apply(ConstFloats x, Floats y) const override {
    const size_t columns = in_features();
    const size_t task_rows =
        rows_per_task(out_features(), kPanelRows * columns * sizeof(float), x.rows, runtime_.pool.size());
    runtime_.pool.for_each_run(out_features(), task_rows, [&](size_t first, size_t rows) {
      thread_local Buffer<float> panels;
      const DenseRows part{weights_.data + first * columns * dtype_size(weights_.dtype), weights_.dtype, rows,
                           columns};
      float_kernels(runtime_.isa)
          .multiply(part, &bias_[first], x, y.slice_columns(first, rows),
                    panels.scratch(task_rows * columns).data());
    });
  }

 private:
  DenseRows weights_;
  std::shared_ptr<const void> owner_;
  std::vector<float> bias_;
  Runtime& runtime_;
};

}  // namespace

LinearPtr dense_linear(const Tensor& weight, std::vector<float> bias, Runtime& runtime) {
  const DenseRows rows{weight.data, weight.expect_dense_float().dtype, weight.rows(), weight.columns()};
  return std::make_unique<DenseLinear>(rows, weight.file, std::move(bias), runtime);
}

LinearPtr dense_linear(Matrix weight, std::vector<float> bias, Runtime& runtime) {
  const auto owned = std::make_shared<const Matrix>(std::move(weight));
  const DenseRows rows{std::as_bytes(owned->values()).data(), DType::F32, owned->rows(), owned->columns()};
  return std::make_unique<DenseLinear>(rows, owned, std::move(bias), runtime);
}

LinearPtr dense_linear(Buffer<std::byte> stored, DType dtype, size_t rows, std::vector<float> bias,
                       Runtime& runtime) {
  const auto owned = std::make_shared<const Buffer<std::byte>>(std::move(stored));
  const DenseRows weights{owned->data(), dtype, rows, owned->size() / dtype_size(dtype) / rows};
  return std::make_unique<DenseLinear>(weights, owned, std::move(bias), runtime);
}

}  // namespace bitfold
