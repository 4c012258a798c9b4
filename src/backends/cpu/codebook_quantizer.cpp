#include "backends/cpu/codebook_quantizer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/kernels/vector_kernels.h"
#include "weights/input_kernels.h"

namespace bitfold {
namespace {

constexpr size_t kFewLevels = 16;
constexpr float kMaxBucketsPerSide = 4096;

std::vector<int16_t> indices_of(const Codebook& codebook) {
  std::vector<int16_t> indices(codebook.centroids.size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

}  // namespace

CodebookQuantizer::CodebookQuantizer(const Codebook& codebook, Isa isa)
    : CodebookQuantizer(codebook, indices_of(codebook), isa) {}

CodebookQuantizer::CodebookQuantizer(const Codebook& codebook, std::vector<int16_t> levels, Isa isa)
    : boundaries_(codebook.boundaries), levels_(std::move(levels)), isa_(isa) {
  float narrowest = 1;
  for (size_t i = 1; i < boundaries_.size(); ++i) {
    narrowest = std::min(narrowest, boundaries_[i] - boundaries_[i - 1]);
  }
  buckets_per_unit_ = 1.25F / narrowest;
  const float per_side = std::ceil(std::max(-boundaries_.front(), boundaries_.back()) * buckets_per_unit_);
  if (levels_.size() <= kFewLevels || !(per_side <= kMaxBucketsPerSide)) return;

  // Boundaries find their buckets by the very rounding that values will, so no value lands on the wrong side.
  std::vector<int16_t> homes(boundaries_.size());
  vector_kernels(isa).round_scaled(boundaries_, buckets_per_unit_, per_side, homes.data());
  for (auto bucket = static_cast<int>(-per_side); bucket <= static_cast<int>(per_side); ++bucket) {
    const size_t next =
        std::min<size_t>(std::ranges::lower_bound(homes, bucket) - homes.begin(), homes.size() - 1);
    buckets_.push_back({boundaries_[next], {levels_[next], levels_[next + 1]}});
  }
}

void CodebookQuantizer::apply(std::span<const float> values, int16_t* codes) const {
  if (buckets_.empty()) return input_kernels(isa_).classify(values, boundaries_, levels_.data(), codes);
  const size_t per_side = buckets_.size() / 2;
  const Bucket* middle = &buckets_[per_side];
  vector_kernels(isa_).round_scaled(values, buckets_per_unit_, static_cast<float>(per_side), codes);
  for (const float value : values) {
    const Bucket& bucket = middle[*codes];
    *codes++ = bucket.levels[value > bucket.boundary];
  }
}

void CodebookQuantizer::apply(std::span<const float> values, uint8_t* codes) const {
  std::array<int16_t, 768> wide;
  for (size_t first = 0; first < values.size(); first += wide.size()) {
    const size_t count = std::min(wide.size(), values.size() - first);
    apply(values.subspan(first, count), wide.data());
#pragma omp simd
    for (size_t i = 0; i < count; ++i) codes[first + i] = static_cast<uint8_t>(wide[i]);
  }
}

}  // namespace bitfold
