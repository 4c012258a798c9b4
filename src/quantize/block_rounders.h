// The nearest levels to `kColumns` vectors of values, which have been divided by their scales. For kernel
// sources only. A caller that drops the codes pays nothing for them.
#pragma once

#include "quantize/block_kernels.h"
#include "simd/vec.h"

namespace bitfold::BITFOLD_ISA {

inline F32 round_to_whole(F32 values) {
  constexpr float kShift = 0x1.8p23F;
  return (values + kShift) - kShift;
}

class ConsecutiveRounder {
 public:
  static constexpr size_t kColumns = 1;

  explicit ConsecutiveRounder(const BlockSearch& search)
      : lowest_(search.levels.front().value),
        highest_(search.levels.back().value),
        zero_(-search.coding.layout.levels.front()) {}

  [[gnu::always_inline]] void operator()(F32* values, const float* /*costs*/, I32* codes) const {
    *values = round_to_whole(clamp(*values, lowest_, highest_));
    *codes = round_to_int(*values) + zero_;
  }

 private:
  float lowest_;
  float highest_;
  int zero_;
};

class TableRounder {
 public:
  static constexpr size_t kColumns = 1;

  explicit TableRounder(const BlockSearch& search) {
    for (size_t i = 0; i < kLevels; ++i) {
      levels_[i] = splat(search.levels[i].value);
      codes_[i] = I32{} + search.levels[i].code;
      bounds_[i] = (levels_[i] + levels_[i == 0 ? 0 : i - 1]) / 2;
    }
  }

  [[gnu::always_inline]] void operator()(F32* values, const float* /*costs*/, I32* codes) const {
    F32 level = levels_[0];
    I32 code = codes_[0];
#pragma GCC unroll 15
    for (size_t i = 1; i < kLevels; ++i) {
      const I32 is_above = *values > bounds_[i];
      level = is_above != 0 ? levels_[i] : level;
      code = is_above != 0 ? codes_[i] : code;
    }
    *values = level;
    *codes = code;
  }

 private:
  static constexpr size_t kLevels = 16;

  F32 levels_[kLevels];
  I32 codes_[kLevels];
  F32 bounds_[kLevels];
};

/// Tries every point. Points share their halves, so each costs one addition.
class LatticeRounder {
 public:
  static constexpr size_t kColumns = kLatticeColumns;

  explicit LatticeRounder(const BlockSearch& search) : search_(search), lattice_(search.coding.lattice) {}

  [[gnu::noinline]] void operator()(F32* values, const float* costs, I32* codes) const {
    I32 negative[kColumns];
    for (size_t i = 0; i < kColumns; ++i) negative[i] = values[i] < 0;
    if (lattice_.even_signs) make_even(values, costs, negative);
    for (size_t i = 0; i < kColumns; ++i) values[i] = negative[i] != 0 ? -values[i] : values[i];

    for (size_t first = 0; first < kColumns; first += lattice_.columns) {
      const U32 point = nearest_point(values + first, costs + first);
      for (size_t i = 0; i < lattice_.columns; ++i)
        codes[first + i] = as<I32>(point >> (i % 4 * 8 + i / 4 * 4) & 7);
    }
    for (size_t i = 0; i < kColumns; ++i) {
      F32 magnitude{};
      for (const auto [value, code] : search_.levels) magnitude = codes[i] == code ? splat(value) : magnitude;
      values[i] = negative[i] != 0 ? -magnitude : magnitude;
      codes[i] |= negative[i] & 8;
    }
  }

 private:
  static constexpr size_t kMostHalves = 81;

  /// Gives the wrong sign to the column that loses least by it.
  static void make_even(const F32* values, const float* costs, I32* negative) {
    I32 is_odd{};
    I32 cheapest{};
    F32 least = splat(kInfinity);
    for (int i = 0; i < int{kColumns}; ++i) {
      is_odd ^= negative[i];
      const F32 loss = abs(values[i]) * costs[i];
      cheapest = loss < least ? I32{} + i : cheapest;
      least = min(loss, least);
    }
    for (int i = 0; i < int{kColumns}; ++i) negative[i] ^= is_odd & (cheapest == i);
  }

  /// Each column multiplies the list in place, from its end.
  void list_losses(const F32* values, const float* costs, F32* losses) const {
    const size_t base = search_.levels.size();
    losses[0] = F32{};
    for (size_t column = 0, count = 1; column < lattice_.columns / 2; ++column, count *= base) {
      for (size_t digit = base; digit-- > 0;) {
        const F32 error = values[column] - search_.levels[digit].value;
        const F32 loss = error * error * costs[column];
        for (size_t i = 0; i < count; ++i) losses[digit * count + i] = losses[i] + loss;
      }
    }
  }

  U32 nearest_point(const F32* values, const float* costs) const {
    const size_t half = lattice_.columns / 2;
    F32 firsts[kMostHalves];
    F32 seconds[kMostHalves];
    list_losses(values, costs, firsts);
    list_losses(values + half, costs + half, seconds);

    // Losses keep their order as integers, and their lowest bits can carry the index.
    constexpr int kIndexMask = 1023;
    I32 best = I32{} + INT32_MAX;
    I32 index{};
#pragma GCC unroll 4
    for (const auto [first, second] : search_.points) {
      best = min((as<I32>(firsts[first] + seconds[second]) & ~kIndexMask) | index, best);
      index += 1;
    }
    U32 points{};
    for (size_t lane = 0; lane < kLanes; ++lane) points[lane] = lattice_.points[best[lane] & kIndexMask];
    return points;
  }

  const BlockSearch& search_;
  Lattice lattice_;
};

template <class Body>
void with_rounder(const BlockSearch& search, const Body& body) {
  if (!search.points.empty()) return body(LatticeRounder(search));
  search.coding.layout.is_consecutive() ? body(ConsecutiveRounder(search)) : body(TableRounder(search));
}

}  // namespace bitfold::BITFOLD_ISA
