#include "model/head.h"

namespace bitfold {
namespace {

bool borrows_embedding(const ModelSpec& spec, const Weights& weights) {
  return (spec.head.is_tied || !spec.head.is_promised) && !weights.has_module(HeadSpec::kModule);
}

}  // namespace

bool has_head(const ModelSpec& spec, const Weights& weights) {
  return spec.head.is_promised || weights.has_module(HeadSpec::kModule);
}

LinearPtr load_head(const ModelSpec& spec, const Weights& weights, const Embedding& embedding) {
  if (borrows_embedding(spec, weights)) return weights.linear_of({&embedding.table(), 1});
  return weights.linear({spec.hidden, {{HeadSpec::kModule, embedding.vocabulary_size()}}});
}

std::optional<Tensor> dense_head(const ModelSpec& spec, const Weights& weights, const Embedding& embedding) {
  const CodedMatrix head =
      borrows_embedding(spec, weights) ? embedding.table() : weights.table(HeadSpec::kModule, spec.hidden);
  const auto* floats = head.only_term<FloatTerm>();
  return floats != nullptr ? floats->stored : std::nullopt;
}

}  // namespace bitfold
