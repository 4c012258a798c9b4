#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

namespace bitfold {

/// The bytes of a text from `start` up to `end`. Lists of them are in order, and do not overlap.
struct ByteRange {
  size_t start;
  size_t end;

  bool operator==(const ByteRange&) const = default;
};

/// Those of `ranges` that share a byte with `wanted`, which is not empty.
inline std::span<const ByteRange> overlapping(std::span<const ByteRange> ranges, ByteRange wanted) {
  return {std::ranges::upper_bound(ranges, wanted.start, {}, &ByteRange::end),
          std::ranges::lower_bound(ranges, wanted.end, {}, &ByteRange::start)};
}

}  // namespace bitfold
