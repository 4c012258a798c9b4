#pragma once

#include "backends/cpu/sublayers/body.h"
#include "backends/cpu/sublayers/norm.h"

namespace bitfold {

/// Runs a PathSpec, which outlives it.
class Path {
 public:
  Path(const PathSpec& spec, const BodyContext& context)
      : runtime_(context.runtime),
        input_(context.weights.linear(spec.input)),
        body_(std::visit([&](const auto& body) { return make_body(body, context); }, spec.body)),
        inner_norm_(optional_norm(spec.inner_norm, context.weights, runtime_.isa)),
        output_(context.weights.linear(spec.output)) {}

  const SublayerBody& body() const { return *body_; }

  /// `y` has a row for each of the last tokens of `x`. `projected` is scratch.
  void apply(ConstFloats x, Floats y, Batch& batch, Matrix& projected) const {
    projected.reshape(x.rows, input_->out_features());
    input_->apply(x, projected);
    const Floats inner = body_->apply(projected, x.rows - y.rows, batch);
    if (y.rows == 0) return;
    if (inner_norm_)
      for_each_token(runtime_.pool, inner.rows, [&](size_t token) { inner_norm_->apply(inner.row(token)); });
    output_->apply(inner, y);
  }

 private:
  Runtime& runtime_;
  LinearPtr input_;
  BodyPtr body_;
  std::optional<Norm> inner_norm_;
  LinearPtr output_;
};

/// How a sublayer's result joins the residual stream.
class Residual {
 public:
  Residual(const SublayerSpec& spec, const LayerWeights& weights, Runtime& runtime)
      : runtime_(runtime),
        output_norm_(optional_norm(spec.output_norm, weights, runtime.isa)),
        norm_(optional_norm(spec.residual_norm, weights, runtime.isa)),
        scale_(spec.residual_scale ? weights.array(*spec.residual_scale).front() : 1) {}

  /// It uses `update` up. `states` may be wider.
  void add(Floats update, Floats states) const {
    for_each_token(runtime_.pool, update.rows, [&](size_t token) {
      const std::span<float> hidden = states.row(token).first(update.columns);
      if (output_norm_) output_norm_->apply(update.row(token));
      vector_kernels(runtime_.isa).add(hidden, update.row(token).data());
      if (norm_) norm_->apply(hidden);
      if (scale_ == 1) return;
      for (float& value : hidden) value *= scale_;
    });
  }

 private:
  Runtime& runtime_;
  std::optional<Norm> output_norm_;
  std::optional<Norm> norm_;
  float scale_;
};

}  // namespace bitfold
