#include "formats/slidesparse/prune.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

namespace bitfold::slidesparse {
namespace {

struct Entry {
  float key;
  uint32_t position;

  bool operator<(const Entry& other) const { return key < other.key; }
};

Entry& median_of(Entry& x, Entry& y, Entry& z) {
  if (x < y) return y < z ? y : x < z ? z : x;
  return x < z ? x : y < z ? z : y;
}

/// Splits around a median of three, and returns where the larger side begins.
Entry* partition(Entry* low, Entry* high) {
  std::swap(*low, median_of(low[1], low[(high - low) / 2], high[-1]));
  const Entry& pivot = *low;
  for (Entry* next = low + 1;; ++next) {
    while (*next < pivot) ++next;
    --high;
    while (pivot < *high) --high;
    if (next >= high) return next;
    std::swap(*next, *high);
  }
}

/// Written out, because each standard library breaks ties in its own way.
std::array<size_t, 2> select_like_libstdcxx(std::span<const float> keys) {
  std::array<Entry, kMaxGroupSize> entries;
  for (uint32_t i = 0; i < keys.size(); ++i) entries[i] = {keys[i], i};
  Entry* low = entries.data();
  Entry* high = low + keys.size();
  while (high - low > 3) {
    Entry* cut = partition(low, high);
    (cut <= &entries[1] ? low : high) = cut;
  }
  for (Entry* next = low + 1; next < high; ++next) {
    for (Entry* at = next; at > low && at[0] < at[-1]; --at) std::swap(at[0], at[-1]);
  }
  return {entries[0].position, entries[1].position};
}

}  // namespace

std::array<size_t, 2> two_smallest(std::span<const float> keys) {
  // Most groups have no tie among their three smallest keys, and those can be found without a branch. Keys
  // are not negative, so their bits sort like them, with room below for the position.
  uint64_t first = UINT64_MAX;
  uint64_t second = UINT64_MAX;
  uint64_t third = UINT64_MAX;
  for (size_t i = 0; i < keys.size(); ++i) {
    const uint64_t entry = uint64_t{std::bit_cast<uint32_t>(keys[i])} << 32 | i;
    third = std::min(third, std::max(second, entry));
    second = std::min(second, std::max(first, entry));
    first = std::min(first, entry);
  }
  if (first >> 32 == second >> 32 || second >> 32 == third >> 32) return select_like_libstdcxx(keys);
  return {first & UINT32_MAX, second & UINT32_MAX};
}

void prune_row(Sparsity pattern, std::span<float> values, std::span<const float> keys) {
  for (size_t first = 0; first < values.size(); first += pattern.group_size) {
    for (const size_t pick : two_smallest(keys.subspan(first, pattern.group_size))) values[first + pick] = 0;
  }
}

void prune_ternary_row(Sparsity pattern, std::span<float> values, std::span<const float> keys) {
  for (size_t first = 0; first < values.size(); first += pattern.group_size) {
    const std::span<float> group = values.subspan(first, pattern.group_size);
    size_t zeros = 0;
    for (const float value : group) zeros += size_t{value == 0};
    if (zeros >= kZeros) continue;
    std::array<float, kMaxGroupSize> weight_keys;
    for (size_t i = 0; i < group.size(); ++i) {
      weight_keys[i] = group[i] != 0 ? keys[first + i] : std::numeric_limits<float>::infinity();
    }
    const std::array picks = two_smallest(std::span(weight_keys).first(group.size()));
    for (size_t i = 0; i < kZeros - zeros; ++i) group[picks[i]] = 0;
  }
}

}  // namespace bitfold::slidesparse
