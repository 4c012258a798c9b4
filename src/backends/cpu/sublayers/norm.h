#pragma once

#include <optional>
#include <span>

#include "backends/cpu/for_each_token.h"
#include "backends/cpu/kernels/vector_kernels.h"
#include "backends/stack.h"

namespace bitfold {

class Norm {
 public:
  Norm(const NormSpec& spec, const LayerWeights& weights, Isa isa)
      : kind_(spec.kind),
        epsilon_(spec.epsilon),
        weights_(weights.norm(spec)),
        kernels_(&vector_kernels(isa)) {}

  void apply(std::span<const float> x, std::span<float> y) const {
    if (kind_ == NormKind::Rms) return kernels_->rms_norm(x, weights_.weight.data(), epsilon_, y.data());
    kernels_->center(x, y.data());
    kernels_->rms_norm(y, weights_.weight.data(), epsilon_, y.data());
    kernels_->add(y, weights_.bias.data());
  }
  void apply(std::span<float> x) const { apply(x, x); }

 private:
  NormKind kind_;
  float epsilon_;
  NormWeights weights_;
  const VectorKernels* kernels_;
};

inline std::optional<Norm> optional_norm(const std::optional<NormSpec>& spec, const LayerWeights& weights,
                                         Isa isa) {
  return spec ? std::optional(Norm(*spec, weights, isa)) : std::nullopt;
}

/// The rows of `x` after `norm`. They are left in `storage`, unless there is no norm.
inline ConstFloats normed(const std::optional<Norm>& norm, ConstFloats x, Matrix& storage, ThreadPool& pool) {
  if (!norm) return x;
  storage.reshape(x.rows, x.columns);
  for_each_token(pool, x.rows, [&](size_t token) { norm->apply(x.row(token), storage.row(token)); });
  return storage;
}

}  // namespace bitfold
