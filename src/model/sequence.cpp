#include "model/sequence.h"

namespace bitfold {

Sequence::Sequence(const DecoderConfig& config, const Runtime& runtime)
    : layout_{runtime.exact ? DType::F32 : DType::F16, config.head_dim},
      kv_heads_(config.kv_heads),
      pages_(config.layers) {}

void Sequence::reserve(size_t layer, size_t positions) {
  while (pages_[layer].size() * kPagePositions < positions) {
    pages_[layer].push_back(memory_.emplace_back(kv_heads_ * head_bytes()).data());
  }
}

}  // namespace bitfold
