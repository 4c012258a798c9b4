// All pointers here are into device memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/gpu.h"

namespace bitfold::cuda {

/// A page holds this many positions of every layer: for each layer and head, their keys and values as halves.
constexpr int kPagePositions = 256;
/// Halves have too little range for some models. So each query, key and value is divided by a power of two,
/// its scale. A position's two scales are kept as bfloat16.
constexpr int position_halves(int padded_dim) { return 2 * padded_dim + 2; }
/// Heads are padded with zeros to one of these widths.
constexpr int kNarrowHead = 64;
constexpr int kWideHead = 128;
constexpr int kWidestHead = 256;

struct Slot {
  uint16_t* const* pages;
  int position;
};

/// The queries of one key head are numbered by token, then by head. A tile is a run of them in one sequence.
struct QueryTile {
  static constexpr int kQueries = 16;

  int first;
  int count;
};

struct Attention {
  /// The most warps that share a tile's positions.
  static constexpr int kMaxSplits = 32;
  /// After its weighted values, a split leaves its largest score and its total weight.
  static constexpr int kPartialExtra = 4;

  int heads;
  int kv_heads;
  int head_dim;
  int padded_dim;

  size_t layer_offset;  ///< halves into a page
  int window;
  float score_scale;
  /// Of the heads' RMS norms. Both may be null.
  const float* query_weights;
  const float* key_weights;
  float epsilon;
  const float* angles;  ///< null for no RoPE

  int tokens;
  int tile_count;
  int splits;
  const Slot* slots;
  const QueryTile* tiles;

  const float* qkv;
  /// Scratch, for each token and head: `padded_dim` halves, whose padding is zero, their scale, and the
  /// splits' partial results.
  uint16_t* queries;
  uint16_t* query_scales;
  float* partials;
  float* attended;
};

/// From `qkv` to `queries` and the pages.
void rotate_and_cache(Gpu& gpu, const Attention& attention);
/// From those to `attended`.
void attend(Gpu& gpu, const Attention& attention);

}  // namespace bitfold::cuda
