#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/kernels/attention_kernels.h"
#include "backends/runtime.h"
#include "base/buffer.h"
#include "model/config.h"

namespace bitfold {

/// The keys and values of one text so far: 16-bit, or float32 on the exact path. Pages are added on demand.
class Sequence {
 public:
  Sequence(const DecoderConfig& config, const Runtime& runtime);

  size_t length() const { return length_; }
  /// Longer: the new positions have been appended in every layer. Shorter: forgets them, but keeps the pages.
  void set_length(size_t length) { length_ = length; }

  void reserve(size_t layer, size_t positions);
  HeadCache head(size_t layer, size_t kv_head) const {
    return {layout_, pages_[layer].data(), kv_head * layout_.bytes()};
  }

  /// On a device, this takes the place of the pages. It is null until the first step.
  std::shared_ptr<device::Cache>& device_cache() { return device_cache_; }

 private:
  PageLayout layout_;
  size_t kv_heads_;
  size_t length_ = 0;
  std::vector<std::vector<std::byte*>> pages_;
  std::vector<Buffer<std::byte>> memory_;
  std::shared_ptr<device::Cache> device_cache_;
};

/// Consecutive rows of a batch that continue one sequence.
struct Segment {
  Sequence* sequence;
  size_t length;
};

}  // namespace bitfold
