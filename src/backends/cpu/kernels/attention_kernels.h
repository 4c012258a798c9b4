// Attention over a paged cache.
//
// A page holds one head's keys for `kPagePositions` positions, transposed ([dimension][position]), then its
// values ([position][padded dimension]). Both products are then "broadcast one number, multiply a vector".
//
// Halves have too little range for some models, and bytes for any. So each key and each value is divided by a
// scale, and a page ends with the keys' scales and then the values', as bfloat16.
#pragma once

#include <memory>
#include <span>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "base/matrix.h"
#include "simd/dispatch.h"

namespace bitfold {

constexpr size_t kPagePositions = 64;

struct PageLayout {
  DType dtype;  ///< I8, F16 or F32
  size_t head_dim;

  constexpr size_t padded_dim() const { return round_up(head_dim, 32); }
  constexpr size_t key_elements() const { return head_dim * kPagePositions; }
  constexpr size_t elements() const { return key_elements() + kPagePositions * padded_dim(); }
  constexpr size_t bytes() const {
    return elements() * (dtype == DType::I8    ? 1
                         : dtype == DType::F16 ? 2
                                               : 4) +
           2 * kPagePositions * sizeof(uint16_t);
  }
};

/// One key-value head's past. Its page p starts `offset` bytes into `pages[p]`.
struct HeadCache {
  PageLayout layout;
  const std::shared_ptr<std::byte>* pages;
  size_t offset;
};

/// Consecutive tokens of one sequence. A row holds the query heads of one key-value head, evenly spaced.
struct AttentionTask {
  HeadCache cache;
  ConstFloats queries;
  Floats outputs;
  size_t first_position;
  size_t window;  ///< how many positions a token sees, its own included
  float score_scale;
  /// Every token sees as far as this position, even if its own is earlier.
  size_t horizon = 0;
  /// For each query head, a score that has no value. May be null.
  const float* sinks = nullptr;
};

/// Floats of scratch for each query head of each token.
constexpr size_t attention_scratch_per_query(const PageLayout& layout) {
  return 2 * layout.padded_dim() + 32;
}

struct AttentionKernels {
  /// It may overwrite `key`.
  void (*append)(const HeadCache& cache, size_t position, float* key, const float* value);
  /// The tokens' own keys and values are already in the cache.
  void (*attend)(const AttentionTask& task, float* scratch);
};

BITFOLD_DECLARE_KERNEL_TABLE(AttentionKernels, attention_kernels)

}  // namespace bitfold
