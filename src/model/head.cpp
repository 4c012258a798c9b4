#include "model/head.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "model/byte_head.h"

namespace bitfold {
namespace {

bool borrows_embedding(const ModelSpec& spec, const Weights& weights) {
  return (spec.head.is_tied || !spec.head.is_promised) && !weights.has_module(spec.head.module);
}

std::optional<Tensor> stored_head(const ModelSpec& spec, const Weights& weights, const Embedding& embedding) {
  const CodedMatrix head =
      borrows_embedding(spec, weights) ? embedding.table() : weights.table(spec.head.module, spec.hidden);
  const auto* floats = head.only_term<FloatTerm>();
  return floats != nullptr ? floats->stored : std::nullopt;
}

LinearPtr uncapped_head(const ModelSpec& spec, const Weights& weights, const Embedding& embedding) {
  if (!borrows_embedding(spec, weights))
    return weights.linear({spec.hidden, {{spec.head.module, embedding.vocabulary_size()}}});
  const std::optional<Tensor> stored =
      has_byte_head(spec, weights) ? stored_head(spec, weights, embedding) : std::nullopt;
  return stored ? byte_head(*stored, weights.runtime()) : weights.linear_of({&embedding.table(), 1});
}

class CappedHead final : public Linear {
 public:
  CappedHead(LinearPtr head, float cap, Runtime& runtime)
      : Linear(head->in_features(), head->out_features()),
        head_(std::move(head)),
        cap_(cap),
        runtime_(runtime) {}

  void apply(ConstFloats x, Floats y) const override {
    head_->apply(x, y);
    cap_logits(cap_, y, runtime_);
  }

 private:
  LinearPtr head_;
  float cap_;
  Runtime& runtime_;
};

}  // namespace

void cap_logits(float cap, Floats logits, Runtime& runtime) {
  if (cap == 0) return;
  constexpr size_t kRun = 4096;
  const size_t runs = ceil_div(logits.columns, kRun);
  runtime.pool.for_each(logits.rows * runs, [&](size_t task) {
    const size_t first = task % runs * kRun;
    vector_kernels(runtime.isa)
        .soft_cap(logits.row(task / runs).subspan(first, std::min(kRun, logits.columns - first)), cap);
  });
}

bool has_head(const ModelSpec& spec, const Weights& weights) {
  return spec.head.is_promised || (spec.is_causal() && weights.has_module(spec.head.module));
}

LinearPtr load_head(const ModelSpec& spec, const Weights& weights, const Embedding& embedding) {
  LinearPtr head = uncapped_head(spec, weights, embedding);
  if (spec.head.cap == 0) return head;
  return std::make_unique<CappedHead>(std::move(head), spec.head.cap, weights.runtime());
}

std::optional<Tensor> dense_head(const ModelSpec& spec, const Weights& weights, const Embedding& embedding) {
  return has_byte_head(spec, weights) ? std::nullopt : stored_head(spec, weights, embedding);
}

}  // namespace bitfold
