#include "formats/orbitquant/quantizer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace bitfold::orbitquant {
namespace {

constexpr float kMaxBucketsPerSide = 4096;

std::vector<int16_t> indices_of(const Codebook& codebook) {
  std::vector<int16_t> indices(codebook.centroids.size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

}  // namespace

Quantizer::Quantizer(const Codebook& codebook, Isa isa) : Quantizer(codebook, indices_of(codebook), isa) {}

Quantizer::Quantizer(Codebook codebook, std::vector<int16_t> codes, Isa isa)
    : codebook_(std::move(codebook)), codes_(std::move(codes)), kernels_(vector_kernels(isa)) {
  const std::vector<float>& boundaries = codebook_.boundaries;
  float narrowest = 1;
  for (size_t i = 1; i < boundaries.size(); ++i)
    narrowest = std::min(narrowest, boundaries[i] - boundaries[i - 1]);
  buckets_per_unit_ = 1.25F / narrowest;
  const float per_side = std::ceil(std::max(-boundaries.front(), boundaries.back()) * buckets_per_unit_);
  if (!(per_side <= kMaxBucketsPerSide)) return;

  // Boundaries find their buckets by the very rounding that values will, so no value lands on the wrong side.
  std::vector<int16_t> homes(boundaries.size());
  kernels_.round_scaled(boundaries, buckets_per_unit_, per_side, homes.data());
  for (auto bucket = static_cast<int>(-per_side); bucket <= static_cast<int>(per_side); ++bucket) {
    const size_t next =
        std::min<size_t>(std::ranges::lower_bound(homes, bucket) - homes.begin(), homes.size() - 1);
    buckets_.push_back({boundaries[next], {codes_[next], codes_[next + 1]}});
  }
}

template <class Code>
void Quantizer::apply(std::span<const float> values, Code* codes) const {
  if (buckets_.empty()) {
    for (const float value : values) *codes++ = static_cast<Code>(codes_[codebook_.index_of(value)]);
    return;
  }
  const size_t per_side = buckets_.size() / 2;
  const Bucket* middle = &buckets_[per_side];
  std::array<int16_t, 512> homes;
  for (size_t first = 0; first < values.size(); first += homes.size()) {
    const std::span<const float> run = values.subspan(first, std::min(homes.size(), values.size() - first));
    kernels_.round_scaled(run, buckets_per_unit_, static_cast<float>(per_side), homes.data());
    const size_t count = run.size();
#pragma GCC unroll 4
    for (size_t i = 0; i < count; ++i) {
      const Bucket& bucket = middle[homes[i]];
      *codes++ = static_cast<Code>(bucket.codes[run[i] > bucket.boundary]);
    }
  }
}

template void Quantizer::apply(std::span<const float> values, uint8_t* codes) const;
template void Quantizer::apply(std::span<const float> values, int16_t* codes) const;

}  // namespace bitfold::orbitquant
