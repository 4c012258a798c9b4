// How coded weights lie in device memory: in tiles of 16 rows, each a run of chunks of 128 columns.
//
// A chunk is in the order in which a warp feeds it to the tensor cores. Lane 4g + t has the words for columns
// 32t to 32t + 31 of rows g (the upper) and g + 8 (the lower), and so has whole groups and their factors.
#pragma once

#include <array>

namespace bitfold::cuda {

constexpr int kWarpLanes = 32;
constexpr int kTileRows = 16;
constexpr int kChunkColumns = 128;
constexpr int kLaneColumns = 32;
/// Four neighbouring columns are decoded together, as the bytes of a word.
constexpr int kLaneQuads = kLaneColumns / 4;

/// A code's bits, read as a half, are a subnormal of this many times the code. So one multiply-add decodes
/// two weights, if scales are held divided by it.
constexpr float kCodeUnit = 0x1p-24F;
/// Signed bytes are held with this added.
constexpr int kByteZero = 128;

enum class Levels { Integers, Table, Float8 };

/// A weight is `scale * code + shift`. Factors come in pairs of halves, for the upper row and the lower.
/// Where no shift is held, codes are centred on zero.
enum class Factors {
  None,             ///< codes are signed
  ByChunk,          ///< a scale and a shift for the chunk
  Scales,           ///< a scale for each 32 columns
  ScalesAndShifts,  ///< both, for each 32
  Multipliers,      ///< a scale for the chunk, times a byte for each 16
  MultipliedPairs,  ///< a scale and a shift for the chunk, each times a byte for each 32
  NibblePairs,      ///< the same, each times four bits for each 16
};

/// Where a lane's `word` is, of `words`. They are read four at a time, then two, then one.
constexpr int word_offset(int words, int lane, int word) {
  const int width = word < words / 4 * 4 ? 4 : word < words / 2 * 2 ? 2 : 1;
  return 4 * (word / width * width * kWarpLanes + lane * width + word % width);
}

struct TileCoding {
  Levels levels;
  int bits;
  Factors factors;

  /// Codes are a plane of 8, 4 or 2 low bits, and one of any others.
  constexpr int low_bits() const { return bits == 8 ? 8 : bits >= 4 ? 4 : 2; }
  /// The table is sorted, and has the magnitudes of eight levels up to zero, and then of eight from zero.
  constexpr bool has_split_table() const { return levels == Levels::Table && bits == 4; }
  constexpr int zero() const { return levels == Levels::Table ? kByteZero : 1 << (bits - 1); }

  /// The upper row's codes, the lower row's, and then the groups' factors.
  constexpr int lane_words() const {
    return 2 * bits + (factors <= Factors::ByChunk ? 0 : factors == Factors::ScalesAndShifts ? 2 : 1);
  }
  /// The chunk's own factors, which four lanes share. They follow all the lanes' words.
  constexpr int shared_words() const {
    if (factors == Factors::Multipliers) return 1;
    return factors == Factors::ByChunk || factors >= Factors::MultipliedPairs ? 2 : 0;
  }
  constexpr int shared_offset(int upper_row) const {
    return 4 * (lane_words() * kWarpLanes + upper_row * shared_words());
  }
  constexpr int chunk_bytes() const { return shared_offset(kTileRows / 2); }

  /// A whole chunk can be summed in integers, and scaled afterwards.
  constexpr bool sums_integers() const {
    return levels != Levels::Float8 &&
           (factors == Factors::None || (factors == Factors::ByChunk && bits < 8));
  }

  bool operator==(const TileCoding&) const = default;
};

/// Each has kernels of its own.
constexpr auto kTileCodings = std::to_array<TileCoding>({
    {Levels::Integers, 8, Factors::None},
    {Levels::Float8, 8, Factors::None},
    {Levels::Table, 4, Factors::None},
    {Levels::Table, 2, Factors::None},
    {Levels::Integers, 2, Factors::ByChunk},
    {Levels::Integers, 4, Factors::ByChunk},
    {Levels::Integers, 4, Factors::Scales},
    {Levels::Integers, 5, Factors::Scales},
    {Levels::Integers, 8, Factors::Scales},
    {Levels::Table, 4, Factors::Scales},
    {Levels::Integers, 2, Factors::ScalesAndShifts},
    {Levels::Integers, 4, Factors::ScalesAndShifts},
    {Levels::Integers, 5, Factors::ScalesAndShifts},
    {Levels::Integers, 8, Factors::ScalesAndShifts},
    {Levels::Integers, 3, Factors::Multipliers},
    {Levels::Integers, 6, Factors::Multipliers},
    {Levels::Table, 4, Factors::Multipliers},
    {Levels::Integers, 4, Factors::MultipliedPairs},
    {Levels::Integers, 5, Factors::MultipliedPairs},
    {Levels::Integers, 2, Factors::NibblePairs},
});

/// Vector codebooks have tiles of their own. Lane 8v + c has the fields for columns 8c to 8c + 7 of the vth
/// row of vectors, as a bit stream.
constexpr int kTileVectors = 4;
constexpr int kLaneFields = 8;
constexpr int kVectorChunkColumns = kWarpLanes / kTileVectors * kLaneFields;
/// Of a lane: its fields are held at 8 to 32 bits, in steps of four.
constexpr int kFewestFieldWords = 2;
constexpr int kMostFieldWords = 8;

}  // namespace bitfold::cuda
