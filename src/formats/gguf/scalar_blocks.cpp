// The types with a code for each weight. Each layout is written once, as a walk over a block's fields, and
// that one walk both unpacks and packs.
#include <cstring>

#include "containers/float4.h"
#include "formats/gguf/block_codec.h"

namespace bitfold::gguf {
namespace {

constexpr size_t kMostGroups = 16;

/// One block's fields, as unsigned numbers.
template <class Byte>
struct Fields {
  Byte* codes;
  uint8_t multipliers[2 * kMostGroups]{};  ///< and after the last group's, those of the mins
  uint16_t scale = 0;
  uint16_t min = 0;
};

/// `bits<Count, Bits, Bit, Shift>(at, values)` pairs bits of `Count` bytes with those of as many values, from
/// `Shift` up.
template <class Direction>
struct Walk {  // NOLINT(bugprone-crtp-constructor-accessibility): its heirs are aggregates
  /// `Count` values in stripes of `Run` bytes. A stripe's lowest bits are its first `Run` values, and so on.
  template <size_t Count, size_t Bits, size_t Run, size_t Shift = 0, class Value>
  [[gnu::always_inline]] void planes(size_t at, Value* values) const {
    constexpr size_t kPlanes = 8 / Bits;
    for (size_t stripe = 0; stripe < Count / (Run * kPlanes); ++stripe) {
      [&]<size_t... Plane>(std::index_sequence<Plane...>) __attribute__((always_inline)) {
        (static_cast<const Direction&>(*this).template bits<Run, Bits, Plane * Bits, Shift>(
             at + stripe * Run, values + (stripe * kPlanes + Plane) * Run),
         ...);
      }(std::make_index_sequence<kPlanes>{});
    }
  }
};

struct Unpacking : Walk<Unpacking> {
  const uint8_t* block;

  template <size_t Count, size_t Bits, size_t Bit, size_t Shift>
  [[gnu::always_inline]] void bits(size_t at, uint8_t* values) const {
    const uint8_t* bytes = block + at;
#pragma omp simd
    for (size_t i = 0; i < Count; ++i)
      values[i] |= static_cast<uint8_t>((bytes[i] >> Bit & ((1 << Bits) - 1)) << Shift);
  }
  void half(size_t at, uint16_t& value) const { std::memcpy(&value, block + at, sizeof value); }
};

struct Packing : Walk<Packing> {
  uint8_t* block;

  template <size_t Count, size_t Bits, size_t Bit, size_t Shift>
  [[gnu::always_inline]] void bits(size_t at, const uint8_t* values) const {
    uint8_t* bytes = block + at;
#pragma omp simd
    for (size_t i = 0; i < Count; ++i)
      bytes[i] |= static_cast<uint8_t>((values[i] >> Shift & ((1 << Bits) - 1)) << Bit);
  }
  void half(size_t at, uint16_t value) const { std::memcpy(block + at, &value, sizeof value); }
};

/// What a type has unless it says otherwise.
struct Usual {
  /// A multiplier is its field less this.
  static constexpr int kMultiplierZero = 0;
  /// A code is its field with these bits flipped.
  static constexpr uint8_t kFlippedBits = 0;

  static float scale_of(uint16_t field) { return static_cast<float>(Float16{field}); }
  static uint16_t field_of(float scale) { return Float16::from(scale).bits; }
  /// A min is its field times this.
  static constexpr float kMinSign = 1;
};

constexpr std::array<int8_t, 16> kNonLinearLevels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                     1,    13,   25,  38,  53,  69,  89,  113};
/// Twice the values of E2M1.

struct Q8_0 : Usual {
  static constexpr BlockCoding kCoding = {.layout = {kConsecutiveLevels<8>, 32, 32}, .lowest_level = -127};
  static constexpr uint8_t kFlippedBits = 0x80;

  static void walk(auto io, auto& fields) {
    io.half(0, fields.scale);
    io.template planes<32, 8, 32>(2, fields.codes);
  }
};

struct Q4_0 : Usual {
  static constexpr BlockCoding kCoding = {{kConsecutiveLevels<4>, 32, 32}};

  static void walk(auto io, auto& fields) {
    io.half(0, fields.scale);
    io.template planes<32, 4, 16>(2, fields.codes);
  }
};

struct IQ4_NL : Q4_0 {
  static constexpr BlockCoding kCoding = {{kNonLinearLevels, 32, 32}};
};

struct Q4_1 : Usual {
  static constexpr BlockCoding kCoding = {{kConsecutiveLevels<4, 0>, 32, 32, 0, true}};
  static constexpr float kMinSign = -1;

  static void walk(auto io, auto& fields) {
    io.half(0, fields.scale);
    io.half(2, fields.min);
    io.template planes<32, 4, 16>(4, fields.codes);
  }
};

struct Q5_0 : Usual {
  static constexpr BlockCoding kCoding = {{kConsecutiveLevels<5>, 32, 32}};

  static void walk(auto io, auto& fields) {
    io.half(0, fields.scale);
    io.template planes<32, 1, 1, 4>(2, fields.codes);
    io.template planes<32, 4, 16>(6, fields.codes);
  }
};

struct Q5_1 : Usual {
  static constexpr BlockCoding kCoding = {{kConsecutiveLevels<5, 0>, 32, 32, 0, true}};
  static constexpr float kMinSign = -1;

  static void walk(auto io, auto& fields) {
    io.half(0, fields.scale);
    io.half(2, fields.min);
    io.template planes<32, 1, 1, 4>(4, fields.codes);
    io.template planes<32, 4, 16>(8, fields.codes);
  }
};

struct Q2_K : Usual {
  static constexpr BlockCoding kCoding = {.layout = {kConsecutiveLevels<2, 0>, 16, 256, 4, true},
                                          .multipliers = {0, 15}};

  static void walk(auto io, auto& fields) {
    io.template planes<32, 4, 16>(0, fields.multipliers);
    io.template planes<256, 2, 32>(16, fields.codes);
    io.half(80, fields.scale);
    io.half(82, fields.min);
  }
};

struct Q3_K : Usual {
  static constexpr BlockCoding kCoding = {.layout = {kConsecutiveLevels<3>, 16, 256, 8},
                                          .multipliers = {-32, 31}};
  static constexpr int kMultiplierZero = 32;

  static void walk(auto io, auto& fields) {
    io.template planes<256, 1, 32, 2>(0, fields.codes);
    io.template planes<256, 2, 32>(32, fields.codes);
    io.template planes<16, 4, 8>(96, fields.multipliers);
    io.template planes<16, 2, 4, 4>(104, fields.multipliers);
    io.half(108, fields.scale);
  }
};

/// Of Q4_K and Q5_K. The first four multipliers of each kind lie whole in a byte; the rest fill the gaps.
void walk_six_bit_scales(auto io, auto& fields) {
  io.half(0, fields.scale);
  io.half(2, fields.min);
  io.template bits<4, 6, 0, 0>(4, fields.multipliers);
  io.template bits<4, 2, 6, 4>(4, fields.multipliers + 4);
  io.template bits<4, 4, 0, 0>(12, fields.multipliers + 4);
  io.template bits<4, 6, 0, 0>(8, fields.multipliers + 8);
  io.template bits<4, 2, 6, 4>(8, fields.multipliers + 12);
  io.template bits<4, 4, 4, 0>(12, fields.multipliers + 12);
}

struct Q4_K : Usual {
  static constexpr BlockCoding kCoding = {.layout = {kConsecutiveLevels<4, 0>, 32, 256, 8, true},
                                          .multipliers = {0, 63}};

  static void walk(auto io, auto& fields) {
    walk_six_bit_scales(io, fields);
    io.template planes<256, 4, 32>(16, fields.codes);
  }
};

struct Q5_K : Usual {
  static constexpr BlockCoding kCoding = {.layout = {kConsecutiveLevels<5, 0>, 32, 256, 8, true},
                                          .multipliers = {0, 63}};

  static void walk(auto io, auto& fields) {
    walk_six_bit_scales(io, fields);
    io.template planes<256, 1, 32, 4>(16, fields.codes);
    io.template planes<256, 4, 32>(48, fields.codes);
  }
};

struct Q6_K : Usual {
  static constexpr BlockCoding kCoding = {.layout = {kConsecutiveLevels<6>, 16, 256, 8},
                                          .multipliers = {-128, 127}};

  static void walk(auto io, auto& fields) {
    io.template planes<256, 4, 64>(0, fields.codes);
    io.template planes<256, 2, 32, 4>(128, fields.codes);
    io.template planes<16, 8, 16>(192, fields.multipliers);
    io.half(208, fields.scale);
  }
};

struct IQ4_XS : Usual {
  static constexpr BlockCoding kCoding = {.layout = {kNonLinearLevels, 32, 256, 8}, .multipliers = {-32, 31}};
  static constexpr int kMultiplierZero = 32;

  static void walk(auto io, auto& fields) {
    io.half(0, fields.scale);
    io.template planes<8, 2, 1, 4>(2, fields.multipliers);
    io.template planes<8, 4, 1>(4, fields.multipliers);
    io.template planes<256, 4, 16>(8, fields.codes);
  }
};

struct TQ2_0 : Usual {
  static constexpr BlockCoding kCoding = {.layout = {kConsecutiveLevels<2, -1>, 256, 256},
                                          .highest_level = 1};

  static void walk(auto io, auto& fields) {
    io.template planes<256, 2, 32>(0, fields.codes);
    io.half(64, fields.scale);
  }
};

/// Its scale is a power of two, and is halved to meet levels that are doubled.
struct MXFP4 : Usual {
  static constexpr BlockCoding kCoding = {.layout = {kFloat4Levels, 32, 32, 0, false, DType::BF16},
                                          .scales = BlockCoding::Scales::PowersOfTwo};

  static float scale_of(uint16_t field) { return float4_scale(field); }
  static uint16_t field_of(float scale) {
    return static_cast<uint16_t>((std::bit_cast<uint32_t>(scale) >> 23) + 1);
  }

  static void walk(auto io, auto& fields) {
    auto exponent = static_cast<uint8_t>(fields.scale);
    io.template bits<1, 8, 0, 0>(0, &exponent);
    fields.scale = exponent;
    io.template planes<32, 4, 16>(1, fields.codes);
  }
};

void flip(uint8_t bits, std::span<uint8_t> codes) {
  uint8_t* data = codes.data();
#pragma omp simd
  for (size_t i = 0; i < codes.size(); ++i) data[i] ^= bits;
}

template <class Block, size_t kBytes>
void unpack(const std::byte* stored, BlockRow& row) {
  constexpr BlockLayout kLayout = Block::kCoding.layout;
  constexpr size_t kGroups = kLayout.groups_per_block();
  std::ranges::fill(row.codes, 0);
  for (size_t block = 0; block < row.scales.size(); ++block) {
    Fields<uint8_t> fields{&row.codes[block * kLayout.block_columns]};
    Block::walk(Unpacking{{}, reinterpret_cast<const uint8_t*>(stored) + block * kBytes}, fields);
    row.scales[block] = Block::scale_of(fields.scale);
    if constexpr (kLayout.has_mins) row.mins[block] = Block::kMinSign * Block::scale_of(fields.min);
    for (size_t i = 0; kLayout.multiplier_bits > 0 && i < kGroups; ++i) {
      row.multipliers[block * kGroups + i] =
          static_cast<int8_t>(fields.multipliers[i] - Block::kMultiplierZero);
      row.min_multipliers[block * kGroups + i] = static_cast<int8_t>(fields.multipliers[kGroups + i]);
    }
  }
  if constexpr (Block::kFlippedBits != 0) flip(Block::kFlippedBits, row.codes);
}

template <class Block, size_t kBytes>
void pack(const BlockRow& row, std::byte* stored) {
  constexpr BlockLayout kLayout = Block::kCoding.layout;
  constexpr size_t kGroups = kLayout.groups_per_block();
  std::array<uint8_t, kLayout.block_columns> codes;
  for (size_t block = 0; block < row.scales.size(); ++block) {
    std::copy_n(&row.codes[block * codes.size()], codes.size(), codes.begin());
    if constexpr (Block::kFlippedBits != 0) flip(Block::kFlippedBits, codes);
    Fields<const uint8_t> fields{.codes = codes.data(), .scale = Block::field_of(row.scales[block])};
    if constexpr (kLayout.has_mins) fields.min = Block::field_of(Block::kMinSign * row.mins[block]);
    for (size_t i = 0; kLayout.multiplier_bits > 0 && i < kGroups; ++i) {
      fields.multipliers[i] =
          static_cast<uint8_t>(row.multipliers[block * kGroups + i] + Block::kMultiplierZero);
      fields.multipliers[kGroups + i] = static_cast<uint8_t>(row.min_multipliers[block * kGroups + i]);
    }
    Block::walk(Packing{{}, reinterpret_cast<uint8_t*>(stored) + block * kBytes}, fields);
  }
}

template <Type kType, class Block>
constexpr BlockCodec codec() {
  constexpr TypeInfo kInfo = info_of(kType);
  static_assert(kInfo.block_columns == Block::kCoding.layout.block_columns);
  return {kType, Block::kCoding, unpack<Block, kInfo.block_bytes>, pack<Block, kInfo.block_bytes>};
}

constexpr std::array kCodecs = {
    codec<Type::Q8_0, Q8_0>(),   codec<Type::Q4_0, Q4_0>(),     codec<Type::Q4_1, Q4_1>(),
    codec<Type::Q5_0, Q5_0>(),   codec<Type::Q5_1, Q5_1>(),     codec<Type::Q2_K, Q2_K>(),
    codec<Type::Q3_K, Q3_K>(),   codec<Type::Q4_K, Q4_K>(),     codec<Type::Q5_K, Q5_K>(),
    codec<Type::Q6_K, Q6_K>(),   codec<Type::IQ4_NL, IQ4_NL>(), codec<Type::IQ4_XS, IQ4_XS>(),
    codec<Type::TQ2_0, TQ2_0>(), codec<Type::MXFP4, MXFP4>()};

}  // namespace

std::span<const BlockCodec> scalar_codecs() { return kCodecs; }

}  // namespace bitfold::gguf
