#pragma once

#include <cstddef>
#include <string>

#include "base/arithmetic.h"

namespace bitfold {

/// Z, the zeros that a group must hold. It is also how many weights a window may hold, and a window's stride.
constexpr size_t kZeros = 2;
constexpr size_t kWindowSize = 4;
constexpr size_t kMaxGroupSize = 64;

/// 2:L sparsity: at least two zeros in each aligned group of L columns.
///
/// Sliding spreads a group over L/2 - 1 overlapping windows of four, with at most two weights in each. That
/// is the 2:4 pattern of sparse tensor cores.
struct Sparsity {
  size_t group_size = 8;

  static constexpr bool allows(size_t group_size) {
    return group_size >= kZeros && group_size <= kMaxGroupSize && group_size % 2 == 0;
  }

  /// 2:2 is upstream's way to say "leave dense".
  constexpr bool prunes() const { return group_size > kZeros; }
  constexpr size_t windows() const { return group_size / 2 - 1; }
  constexpr size_t slid_group_size() const { return kWindowSize * windows(); }

  constexpr size_t groups(size_t columns) const { return ceil_div(columns, group_size); }
  constexpr size_t padded_columns(size_t columns) const { return round_up(columns, group_size); }
  /// Aligned as cuSPARSELt needs.
  constexpr size_t slid_columns(size_t columns) const {
    return round_up(groups(columns) * slid_group_size(), 32);
  }

  std::string name() const { return "2:" + std::to_string(group_size); }
};

}  // namespace bitfold
