// The vector layer: the primitives of the instruction set being compiled, and what is built from them.
//
// Only kernel sources include this. They keep everything inside `namespace bitfold::BITFOLD_ISA` and use no
// library code that is too large to inline, so that no function is shared between instruction sets.
#pragma once

#include <algorithm>
#include <limits>
#include <type_traits>
#include <utility>

#include BITFOLD_ISA_HEADER

namespace bitfold::BITFOLD_ISA {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// How many rows of `vectors` sums a tile can keep. Each row also takes a register for its address.
constexpr size_t tile_rows(size_t vectors) {
  return std::min<size_t>(kAccumulators / vectors, vectors == 1 ? 12 : 8);
}

// Loops that the compiler must see through.

template <size_t N>
using Constant = std::integral_constant<size_t, N>;

template <class Body, size_t... Indices>
[[gnu::always_inline]] inline void unroll(const Body& body, std::index_sequence<Indices...> /*indices*/) {
  (body(Constant<Indices>{}), ...);
}

/// Calls `body` with each Constant below N.
template <size_t N, class Body>
[[gnu::always_inline]] inline void unroll(const Body& body) {
  unroll(body, std::make_index_sequence<N>{});
}

/// Covers [0, count) with calls to `body(first, Constant<size>)`: tiles of `Largest`, then of four or fewer.
template <size_t Largest, class Body>
inline void for_each_tile(size_t count, const Body& body) {
  constexpr size_t kLargestRest = std::min<size_t>(Largest - 1, 4);
  size_t first = 0;
  for (; first + Largest <= count; first += Largest) body(first, Constant<Largest>{});
  for (size_t rest = 0; first < count; first += rest) {
    rest = std::min(count - first, kLargestRest);
    unroll<kLargestRest>([&](auto smaller) {
      if (rest == smaller + 1) body(first, Constant<smaller + 1>{});
    });
  }
}

/// Covers [0, count) with calls to `body(first, lanes)`. Passing `lanes` on to `load` and `store` makes one
/// body serve for whole vectors and for the tail.
template <class Body>
inline void for_each_vector(size_t count, const Body& body) {
  size_t first = 0;
  for (; first + kLanes <= count; first += kLanes) body(first, Constant<kLanes>{});
  if (first < count) body(first, count - first);
}

// Loads and stores.

inline F32 load(const int8_t* source) { return __builtin_convertvector(load_integers(source), F32); }
inline void store(float* target, F32 values) { store_bits(target, values); }

template <class T>
inline F32 load(const T* source, Constant<kLanes> /*lanes*/) {
  return load(source);
}

/// Lanes past `lanes` are zero.
template <class T>
inline F32 load(const T* source, size_t lanes) {
  const void* const unaligned = source;  // Clang's memcpy trusts the alignment of a typed pointer
  T padded[kLanes]{};
  std::memcpy(padded, unaligned, lanes * sizeof(T));
  return load(padded);
}

template <class T, class Vector>
inline void store(T* target, Vector values, Constant<kLanes> /*lanes*/) {
  store(target, values);
}

template <class T, class Vector>
inline void store(T* target, Vector values, size_t lanes) {
  T padded[kLanes];
  store(padded, values);
  std::memcpy(target, padded, lanes * sizeof(T));
}

// Lane by lane.

inline F32 splat(float value) { return value - F32{}; }
inline F32 to_float(I32 values) { return __builtin_convertvector(values, F32); }
inline F32 abs(F32 values) { return as<F32>(as<U32>(values) & 0x7FFFFFFF); }

/// As on x86, a NaN on either side gives `b`.
template <class Vector>
inline Vector max(Vector a, Vector b) {
  return a > b ? a : b;
}

template <class Vector>
inline Vector min(Vector a, Vector b) {
  return a < b ? a : b;
}

/// NaN gives `low`.
inline F32 clamp(F32 values, float low, float high) { return min(max(values, splat(low)), splat(high)); }

/// To nearest, ties to even, for magnitudes below 2^22: floats near 1.5 * 2^23 are whole numbers.
inline I32 round_to_int(F32 values) {
  constexpr float kShift = 0x1.8p23F;
  return as<I32>(as<U32>(values + kShift) - as<uint32_t>(kShift));
}

/// The nearest value that `T` holds. Not for NaN.
template <class T>
inline F32 round_to(F32 values) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const auto bits = as<U32>(values);
    return as<F32>((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000);
  } else if constexpr (std::is_same_v<T, Float16>) {
    Float16 halves[kLanes];
    store(halves, values);
    return load(halves);
  } else {
    return values;
  }
}

/// Within 3e-7 of e^x, relatively. Exactly 0 where the result would be subnormal, and NaN for NaN.
inline F32 exp(F32 x) {
  constexpr float kLog2E = 1.44269504F;
  constexpr float kLn2High = 0x1.62ep-1F;  // few enough bits that its products are exact
  constexpr float kLn2Low = 3.19461849e-5F;
  constexpr float kLowest = -87;
  const F32 bounded = min(splat(88), max(splat(kLowest), x));
  const I32 power = round_to_int(bounded * kLog2E);
  const F32 rest =
      mul_add(to_float(power), splat(-kLn2Low), mul_add(to_float(power), splat(-kLn2High), bounded));
  F32 series = splat(1.0F / 720);
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = mul_add(series, rest, splat(term));
  }
  return x < kLowest ? F32{} : series * as<F32>((power + 127) << 23);
}

// Across lanes.

template <size_t... Lanes>
inline I32 lane_indices(std::index_sequence<Lanes...> /*lanes*/) {
  return I32{static_cast<int32_t>(Lanes)...};
}

/// 0, 1, 2, ...
inline I32 lane_indices() { return lane_indices(std::make_index_sequence<kLanes>{}); }

template <class Pick, class Vector, size_t... Lanes>
inline auto shuffle(Vector a, Vector b, Pick /*pick*/, std::index_sequence<Lanes...> /*lanes*/) {
  return __builtin_shufflevector(a, b, Pick{}(Lanes)...);
}

/// Lane i of the result is lane `pick(i)` of `a` followed by `b`. `pick` is a lambda with no captures.
template <class Pick, class Vector>
inline Vector shuffle(Vector a, Vector b, Pick pick) {
  return shuffle(a, b, pick, std::make_index_sequence<sizeof a / sizeof a[0]>{});
}

/// Exchanges lanes that are `Distance` apart, a power of two.
template <size_t Distance, class Vector>
inline Vector swap_lanes(Vector values) {
  return shuffle(values, values, [](size_t lane) { return lane ^ Distance; });
}

template <size_t Distance = kLanes / 2, class Vector, class Combine>
inline auto reduce(Vector values, const Combine& combine) {
  if constexpr (Distance == 0) {
    return values[0];
  } else {
    return reduce<Distance / 2>(combine(values, swap_lanes<Distance>(values)), combine);
  }
}

template <class Vector>
inline auto sum_of_lanes(Vector values) {
  return reduce(values, [](Vector a, Vector b) { return a + b; });
}

template <class Vector>
inline auto max_of_lanes(Vector values) {
  return reduce(values, [](Vector a, Vector b) { return max(a, b); });
}

/// Transposes a square by exchanging its off-diagonal blocks at each scale.
template <size_t Distance = kLanes / 2>
[[gnu::always_inline]] inline void transpose(F32 (&rows)[kLanes]) {
  if constexpr (Distance > 0) {
    for (size_t row = 0; row < kLanes; ++row) {
      if ((row & Distance) != 0) continue;
      const F32 upper = rows[row];
      const F32 lower = rows[row + Distance];
      rows[row] = shuffle(
          upper, lower, [](size_t lane) { return (lane & Distance) != 0 ? kLanes + lane - Distance : lane; });
      rows[row + Distance] = shuffle(
          upper, lower, [](size_t lane) { return (lane & Distance) != 0 ? kLanes + lane : lane + Distance; });
    }
    transpose<Distance / 2>(rows);
  }
}

}  // namespace bitfold::BITFOLD_ISA
