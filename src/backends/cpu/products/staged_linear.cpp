#include "backends/cpu/products/staged_linear.h"

#include <algorithm>

#include "backends/cpu/for_each_token.h"
#include "weights/input_kernels.h"

namespace bitfold {
namespace {

class PreparingLinear final : public Linear {
 public:
  PreparingLinear(size_t features, TokenPreparation prepare, LinearPtr product, Runtime& runtime)
      : Linear(features, product->out_features()),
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
  TokenPreparation prepare_;
  LinearPtr product_;
  Runtime& runtime_;
};

class FinishingLinear final : public Linear {
 public:
  FinishingLinear(LinearPtr product, OutputFinish finish, Runtime& runtime)
      : Linear(product->in_features(), product->out_features()),
        product_(std::move(product)),
        finish_(std::move(finish)),
        runtime_(runtime) {}

  void apply(ConstFloats x, Floats y) const override {
    product_->apply(x, y);
    for_each_token(runtime_.pool, y.rows, [&](size_t token) { finish_(y.row(token)); });
  }

 private:
  LinearPtr product_;
  OutputFinish finish_;
  Runtime& runtime_;
};

}  // namespace

LinearPtr with_preparation(size_t features, TokenPreparation prepare, LinearPtr product, Runtime& runtime) {
  return std::make_unique<PreparingLinear>(features, std::move(prepare), std::move(product), runtime);
}

LinearPtr with_finish(LinearPtr product, OutputFinish finish, Runtime& runtime) {
  return std::make_unique<FinishingLinear>(std::move(product), std::move(finish), runtime);
}

LinearPtr with_input_stage(const InputStage& stage, LinearPtr product, Runtime& runtime) {
  if (!stage.changes_tokens()) return product;
  const auto prepare = [stage, isa = runtime.isa](std::span<const float> token, std::span<float> columns) {
    stage.apply(token, columns, isa);
  };
  return with_preparation(stage.features, prepare, std::move(product), runtime);
}

LinearPtr with_output_rounding(std::span<const CodedMatrix> matrices, LinearPtr product, Runtime& runtime) {
  struct Part {
    size_t first;
    size_t rows;
    RoundByScale rounding;
  };
  std::vector<Part> parts;
  size_t next = 0;
  for (const CodedMatrix& matrix : matrices) {
    if (matrix.output_rounding) parts.push_back({next, matrix.rows, *matrix.output_rounding});
    next += matrix.rows;
  }
  if (parts.empty()) return product;
  const auto finish = [parts, isa = runtime.isa](std::span<float> outputs) {
    for (const auto& [first, rows, rounding] : parts) {
      input_kernels(isa).round_by_scale(outputs.subspan(first, rows), rounding.scale, rounding.codes);
    }
  };
  return with_finish(std::move(product), finish, runtime);
}

}  // namespace bitfold
