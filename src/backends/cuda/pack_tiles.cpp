#include "backends/cuda/pack_tiles.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/arithmetic.h"

namespace bitfold::cuda {
namespace {

using device::Coding;

bool holds_blocks(const TileCoding& coding, const device::Scheme& scheme) {
  const device::Blocks& blocks = scheme.blocks;
  const auto spans = [&](size_t size, size_t columns) {
    return size % columns == 0 || size >= scheme.input.columns();
  };
  const bool has_wide_groups = spans(blocks.group_columns, kLaneColumns);
  const bool is_centred = !blocks.has_mins && (blocks.has_table || blocks.lowest == -coding.zero());
  const bool multiplies = blocks.multiplier_bits > 0 && spans(blocks.block_columns, kChunkColumns);
  const bool multiplies_pairs = multiplies && blocks.has_mins && blocks.lowest == 0;
  switch (coding.factors) {
    case Factors::None:
      return false;
    case Factors::ByChunk:
      return spans(blocks.group_columns, kChunkColumns);
    case Factors::Scales:
      return has_wide_groups && is_centred;
    case Factors::ScalesAndShifts:
      return has_wide_groups;
    case Factors::Multipliers:
      return multiplies && is_centred;
    case Factors::MultipliedPairs:
      return multiplies_pairs && has_wide_groups;
    case Factors::NibblePairs:
      return multiplies_pairs && blocks.multiplier_bits == 4;
  }
  return false;
}

bool splits_at_zero(std::array<int8_t, 16> levels) {
  std::ranges::sort(levels);
  return levels[0] >= -127 && levels[7] <= 0 && levels[8] >= 0;
}

bool holds(const TileCoding& coding, const device::Scheme& scheme) {
  if (coding.has_split_table() && !splits_at_zero(scheme.table)) return false;
  if (scheme.coding == Coding::Plain)
    return coding ==
           TileCoding{scheme.dtype == DType::I8 ? Levels::Integers : Levels::Float8, 8, Factors::None};
  if (static_cast<size_t>(coding.bits) < scheme.bits) return false;
  if (scheme.coding == Coding::Table)
    return coding.levels == Levels::Table && coding.factors == Factors::None;
  return coding.levels == (scheme.blocks.has_table ? Levels::Table : Levels::Integers) &&
         holds_blocks(coding, scheme);
}

void add_bits(std::byte* word, uint32_t bits) {
  uint32_t held = 0;
  std::memcpy(&held, word, sizeof held);
  held |= bits;
  std::memcpy(word, &held, sizeof held);
}

/// One lane's share of one row of a chunk.
struct Place {
  Place(const TileCoding& of_coding, size_t row, size_t column, std::byte* tile)
      : coding(of_coding),
        chunk(tile + column / kChunkColumns * coding.chunk_bytes()),
        lane(static_cast<int>(row % 8 * 4 + column % kChunkColumns / kLaneColumns)),
        half(static_cast<int>(row / 8)) {}

  std::byte* word(int index) const { return chunk + word_offset(coding.lane_words(), lane, index); }
  void add_own(int index, uint32_t sixteen_bits) const {
    add_bits(word(2 * coding.bits + index), sixteen_bits << 16 * half);
  }
  void add_shared(int index, uint32_t sixteen_bits) const {
    add_bits(chunk + coding.shared_offset(lane / 4) + 4 * index, sixteen_bits << 16 * half);
  }

  const TileCoding& coding;
  std::byte* chunk;
  int lane;
  int half;
};

using Quads = std::array<uint32_t, kLaneQuads>;

void add_plane(const Quads& quads, int lowest_bit, int bits, uint32_t* words) {
  for (int quad = 0; quad < kLaneQuads; ++quad)
    words[quad * bits / 8] |= (quads[quad] >> lowest_bit & 0x01010101U * ((1 << bits) - 1))
                              << quad * bits % 8;
}

/// A byte permute takes its four choices from neighbouring nibbles.
void add_selectors(const Quads& quads, int bits, uint32_t* words) {
  for (int quad = 0; quad < kLaneQuads; ++quad) {
    const uint32_t pairs = (quads[quad] | quads[quad] >> 4) & 0x00FF00FF;
    words[quad * bits / 8] |= ((pairs | pairs >> 8) & 0xFFFF) << (quad % 2 * 16 + quad / 2 * bits % 4);
  }
}

/// A row's factors, divided by its unit. Columns past its end get those of its last group.
class HeldFactors {
 public:
  HeldFactors(const device::Blocks& blocks, const BlockRow& row) : blocks_(blocks), row_(row) {
    float scales = 0;
    float mins = 0;
    for (size_t column = 0; column < row.codes.size(); column += blocks.group_columns) {
      scales = std::max({scales, std::abs(scale(column)), std::abs(block_scale(column))});
      mins = std::max({mins, std::abs(shift(column)), std::abs(block_shift(column))});
    }
    constexpr int kLargestExponent = 14;
    const int exponent = std::clamp(std::ilogb(std::max(scales, mins)), -100, 127);
    inverse_unit_ = std::ldexp(1.0F, kLargestExponent - exponent);
  }

  float unit() const { return 1 / inverse_unit_; }

  float block_scale(size_t column) const { return row_.scales[block(column)] / kCodeUnit * inverse_unit_; }
  float block_shift(size_t column) const {
    return blocks_.has_mins ? -row_.mins[block(column)] * inverse_unit_ : 0;
  }
  int multiplier(size_t column) const { return row_.multipliers[group(column)]; }
  int shift_multiplier(size_t column) const { return row_.min_multipliers[group(column)]; }

  float scale(size_t column) const { return block_scale(column) * static_cast<float>(multiplier(column)); }
  float shift(size_t column) const {
    return block_shift(column) * static_cast<float>(shift_multiplier(column)) +
           scale(column) * kCodeUnit * static_cast<float>(blocks_.lowest);
  }

 private:
  size_t group(size_t column) const {
    return std::min(column / blocks_.group_columns, row_.multipliers.size() - 1);
  }
  size_t block(size_t column) const {
    return std::min(column / blocks_.block_columns, row_.scales.size() - 1);
  }

  const device::Blocks& blocks_;
  const BlockRow& row_;
  float inverse_unit_ = 1;
};

void add_factors(const HeldFactors& factors, size_t column, const Place& place) {
  const auto half = [](float value) { return Float16::from(value).bits; };
  const auto bytes = [](int low, int high) { return (low + kByteZero) | (high + kByteZero) << 8; };
  const auto nibbles = [&](size_t at) { return factors.multiplier(at) | factors.shift_multiplier(at) << 4; };
  const size_t second = column + kLaneColumns / 2;
  const Factors kind = place.coding.factors;
  if (kind == Factors::Scales || kind == Factors::ScalesAndShifts)
    place.add_own(0, half(factors.scale(column)));
  if (kind == Factors::ScalesAndShifts) place.add_own(1, half(factors.shift(column)));
  if (kind == Factors::Multipliers)
    place.add_own(0, bytes(factors.multiplier(column), factors.multiplier(second)));
  if (kind == Factors::MultipliedPairs)
    place.add_own(0, bytes(factors.multiplier(column), factors.shift_multiplier(column)));
  if (kind == Factors::NibblePairs) place.add_own(0, nibbles(column) | nibbles(second) << 8);

  if (column % kChunkColumns != 0) return;
  const bool is_whole = kind == Factors::ByChunk;
  if (place.coding.shared_words() > 0)
    place.add_shared(0, half(is_whole ? factors.scale(column) : factors.block_scale(column)));
  if (place.coding.shared_words() > 1)
    place.add_shared(1, half(is_whole ? factors.shift(column) : factors.block_shift(column)));
}

}  // namespace

std::optional<TileCoding> tile_coding_for(const device::Scheme& scheme) {
  std::optional<TileCoding> best;
  for (const TileCoding& coding : kTileCodings) {
    if (holds(coding, scheme) && (!best || coding.chunk_bytes() < best->chunk_bytes())) best = coding;
  }
  return best;
}

HeldTable::HeldTable(const TileCoding& coding, const std::array<int8_t, 16>& levels) : entries(levels) {
  std::iota(places.begin(), places.end(), 0);
  if (!coding.has_split_table()) return;
  auto order = places;
  std::ranges::sort(order, {}, [&](uint8_t code) { return std::pair(levels[code], code); });
  for (size_t place = 0; place < order.size(); ++place) {
    places[order[place]] = static_cast<uint8_t>(place);
    entries[place] = static_cast<int8_t>(std::abs(levels[order[place]]));
  }
}

void HeldTable::renumber(std::span<uint8_t> codes) const {
  if (std::ranges::is_sorted(places)) return;
  for (uint8_t& code : codes) code = places[code];
}

void pack_codes(const TileCoding& coding, std::span<const uint8_t> codes, size_t row, std::byte* tile) {
  for (size_t column = 0; column < codes.size(); column += kLaneColumns) {
    Quads quads{};
    std::memcpy(quads.data(), &codes[column], std::min(sizeof quads, codes.size() - column));
    Quads words{};
    const int low_bits = coding.low_bits();
    if (coding.levels == Levels::Table) {
      add_selectors(quads, coding.bits, words.data());
    } else {
      add_plane(quads, 0, low_bits, words.data());
      if (coding.bits > low_bits) add_plane(quads, low_bits, coding.bits - low_bits, &words[low_bits]);
    }
    const Place place(coding, row, column, tile);
    for (int i = 0; i < coding.bits; ++i) add_bits(place.word(place.half * coding.bits + i), words[i]);
  }
}

float pack_factors(const TileCoding& coding, const device::Scheme& scheme, const BlockRow& blocks, size_t row,
                   std::byte* tile) {
  const HeldFactors factors(scheme.blocks, blocks);
  for (size_t column = 0; column < scheme.input.columns(); column += kLaneColumns)
    add_factors(factors, column, Place(coding, row, column, tile));
  return factors.unit();
}

void pack_fields(int lane_words, std::span<const uint32_t> fields, size_t row, std::byte* tile) {
  for (size_t column = 0; column < fields.size(); ++column) {
    std::byte* chunk = tile + column / kVectorChunkColumns * 4 * lane_words * kWarpLanes;
    const auto lane =
        static_cast<int>((row * kVectorChunkColumns + column % kVectorChunkColumns) / kLaneFields);
    const int bit = static_cast<int>(column % kLaneFields) * 4 * lane_words;
    const uint64_t bits = uint64_t{fields[column]} << bit % 32;
    add_bits(chunk + word_offset(lane_words, lane, bit / 32), static_cast<uint32_t>(bits));
    if (bits >> 32 != 0)
      add_bits(chunk + word_offset(lane_words, lane, bit / 32 + 1), static_cast<uint32_t>(bits >> 32));
  }
}

}  // namespace bitfold::cuda
