#include "model/sequence.h"

namespace bitfold {

Sequence::Sequence(const DecoderConfig& config, const Runtime& runtime)
    : layout_{runtime.exact ? DType::F32 : DType::F16, config.head_dim},
      kv_heads_(config.kv_heads),
      pages_(config.layers) {}

void Sequence::reserve(size_t layer, size_t positions) {
  const size_t wanted = ceil_div(positions, kPagePositions);
  if (wanted <= pages_[layer].size()) return;
  // In one piece, which for a prompt is large enough to get huge pages.
  const size_t page_bytes = kv_heads_ * layout_.bytes();
  std::byte* page = memory_.emplace_back((wanted - pages_[layer].size()) * page_bytes).data();
  for (; pages_[layer].size() < wanted; page += page_bytes) pages_[layer].push_back(page);
}

}  // namespace bitfold
