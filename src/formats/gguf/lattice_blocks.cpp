// The types that store several weights in one index: the IQ types' lattices, and TQ1_0's five to a byte.
//
// They decode to codes of four bits, eight to a word, by one look-up for each point. In an IQ2 or IQ3 code,
// the low three bits choose a magnitude and the top bit is the sign.
#include <cstring>
#include <unordered_map>

#include "formats/gguf/block_codec.h"
#include "formats/gguf/lattice_points.h"

namespace bitfold::gguf {
namespace {

constexpr size_t kColumns = 256;
constexpr size_t kWords = kColumns / 8;
constexpr uint32_t kSignBits = 0x88888888;

constexpr size_t shift_of(size_t column) { return column % 4 * 8 + column / 4 * 4; }

/// From a bit for each column to the top bit of its code. With seven bits, the eighth is their parity.
template <size_t Bits>
constexpr auto kSigns = [] {
  std::array<uint32_t, size_t{1} << Bits> words{};
  for (uint32_t field = 0; field < words.size(); ++field) {
    const uint32_t signs = Bits == 8 ? field : field | (std::popcount(field) & 1) << 7;
    for (size_t column = 0; column < 8; ++column)
      words[field] |= (signs >> column & 1) << (shift_of(column) + 3);
  }
  return words;
}();

constexpr std::array<int8_t, 16> with_signs(const std::array<int8_t, 8>& magnitudes) {
  std::array<int8_t, 16> levels{};
  for (size_t i = 0; i < 8; ++i) {
    levels[i] = magnitudes[i];
    levels[8 + i] = static_cast<int8_t>(-magnitudes[i]);
  }
  return levels;
}

constexpr auto kIq2Levels = with_signs({8, 25, 43});
constexpr auto kIq3XxsLevels = with_signs({4, 12, 20, 28, 36, 44, 52, 62});
constexpr auto kIq3SLevels = with_signs({1, 3, 5, 7, 9, 11, 13, 15});
/// Eight times -1, 0 and 1. One is added to each, or with the top bit, taken away.
constexpr std::array<int8_t, 16> kIq1Levels = {-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7};
constexpr Lattice kIq1Lattice = {.points = kIq1Points, .columns = 8, .shared_sign = true};

template <class T>
T get(const uint8_t* block, size_t offset, size_t index = 0) {
  T value;
  std::memcpy(&value, block + offset + index * sizeof value, sizeof value);
  return value;
}

/// Sets the bits that are set in `bits`.
template <class T>
void put(uint8_t* block, size_t offset, size_t index, uint32_t bits) {
  const auto value = static_cast<T>(get<T>(block, offset, index) | bits);
  std::memcpy(block + offset + index * sizeof value, &value, sizeof value);
}

/// One block. A word holds codes as a Lattice's points do.
struct Expanded {
  std::array<uint32_t, kWords> codes;
  std::array<int8_t, 16> multipliers;
};

/// Every multiplier is odd, and is stored halved. `field(group)` gives that.
template <size_t Groups, class Field>
void set_multipliers(Expanded& row, const Field& field) {
  for (size_t group = 0; group < Groups; ++group)
    row.multipliers[group] = static_cast<int8_t>(2 * field(group) + 1);
}

uint32_t nibble(const uint8_t* bytes, size_t index) { return bytes[index / 2] >> index % 2 * 4 & 15; }

/// One block as it is stored, before its fields are laid out.
struct Choices {
  std::array<uint32_t, 2 * kWords> points;
  std::array<uint32_t, kWords> signs;
  std::array<uint32_t, 16> multipliers;
};

constexpr BlockCoding lattice_coding(std::span<const int8_t> levels, size_t group_columns, float unit,
                                     const Lattice& lattice) {
  return {.layout = {.levels = levels,
                     .group_columns = group_columns,
                     .block_columns = kColumns,
                     .multiplier_bits = 8,
                     .unit = unit},
          .multipliers = {1, 31, 2},
          .lattice = lattice};
}

struct ScaleFirst {
  static Float16 scale(const uint8_t* block) { return get<Float16>(block, 0); }
};

/// For each 32 columns: four points, and then a word of their signs and the multiplier.
struct IQ2_XXS : ScaleFirst {
  static constexpr BlockCoding kCoding = lattice_coding(kIq2Levels, 32, 0.125F, {kIq2XxsPoints, 8, true});

  static void expand(const uint8_t* block, Expanded& row) {
    for (size_t group = 0; group < 8; ++group) {
      const auto signs = get<uint32_t>(block, 6, 2 * group);
#pragma GCC unroll 4
      for (size_t i = 0; i < 4; ++i)
        row.codes[4 * group + i] = kIq2XxsPoints[block[2 + 8 * group + i]] | kSigns<7>[signs >> 7 * i & 127];
    }
    set_multipliers<8>(row, [&](size_t group) { return nibble(block + 9 + 8 * group, 1); });
  }

  static void pack(const Choices& choices, uint8_t* block) {
    for (size_t i = 0; i < kWords; ++i) {
      put<uint8_t>(block, 2, i / 4 * 8 + i % 4, choices.points[i]);
      put<uint32_t>(block, 6, i / 4 * 2,
                    (choices.signs[i] & 127) << i % 4 * 7 | choices.multipliers[i / 4] << 28);
    }
  }
};

struct IQ2_XS : ScaleFirst {
  static constexpr BlockCoding kCoding = lattice_coding(kIq2Levels, 16, 0.125F, {kIq2XsPoints, 8, true});

  static void expand(const uint8_t* block, Expanded& row) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kWords; ++i) {
      const auto field = get<uint16_t>(block, 2, i);
      row.codes[i] = kIq2XsPoints[field & 511] | kSigns<7>[field >> 9];
    }
    set_multipliers<16>(row, [&](size_t group) { return nibble(block + 66, group); });
  }

  static void pack(const Choices& choices, uint8_t* block) {
    for (size_t i = 0; i < kWords; ++i) {
      put<uint16_t>(block, 2, i, choices.points[i] | (choices.signs[i] & 127) << 9);
      put<uint8_t>(block, 66, i / 4, choices.multipliers[i / 2] << i / 2 % 2 * 4);
    }
  }
};

struct IQ2_S : ScaleFirst {
  static constexpr BlockCoding kCoding = lattice_coding(kIq2Levels, 16, 0.125F, {kIq2SPoints, 8, false});

  static void expand(const uint8_t* block, Expanded& row) {
    for (size_t first = 0; first < kWords; first += 4) {
      const uint32_t high = block[66 + first / 4];
#pragma GCC unroll 4
      for (size_t i = 0; i < 4; ++i) {
        row.codes[first + i] = kIq2SPoints[block[2 + first + i] | (high << (8 - 2 * i) & 0x300)] |
                               kSigns<8>[block[34 + first + i]];
      }
    }
    set_multipliers<16>(row, [&](size_t group) { return nibble(block + 74, group); });
  }

  static void pack(const Choices& choices, uint8_t* block) {
    for (size_t i = 0; i < kWords; ++i) {
      put<uint8_t>(block, 2, i, choices.points[i]);
      put<uint8_t>(block, 34, i, choices.signs[i]);
      put<uint8_t>(block, 66, i / 4, choices.points[i] >> 8 << i % 4 * 2);
      put<uint8_t>(block, 74, i / 4, choices.multipliers[i / 2] << i / 2 % 2 * 4);
    }
  }
};

struct IQ3_XXS : ScaleFirst {
  static constexpr BlockCoding kCoding = lattice_coding(kIq3XxsLevels, 32, 0.25F, {kIq3XxsPoints, 4, true});

  static void expand(const uint8_t* block, Expanded& row) {
    for (size_t group = 0; group < 8; ++group) {
      const auto signs = get<uint32_t>(block, 66, group);
      const uint8_t* points = block + 2 + 8 * group;
#pragma GCC unroll 4
      for (size_t i = 0; i < 4; ++i) {
        row.codes[4 * group + i] = kIq3XxsPoints[points[2 * i]] | kIq3XxsPoints[points[2 * i + 1]] << 4 |
                                   kSigns<7>[signs >> 7 * i & 127];
      }
    }
    set_multipliers<8>(row, [&](size_t group) { return nibble(block + 69 + 4 * group, 1); });
  }

  static void pack(const Choices& choices, uint8_t* block) {
    for (size_t i = 0; i < kWords; ++i) {
      put<uint16_t>(block, 2, i, choices.points[2 * i] | choices.points[2 * i + 1] << 8);
      put<uint32_t>(block, 66, i / 4,
                    (choices.signs[i] & 127) << i % 4 * 7 | choices.multipliers[i / 4] << 28);
    }
  }
};

struct IQ3_S : ScaleFirst {
  static constexpr BlockCoding kCoding = lattice_coding(kIq3SLevels, 32, 1, {kIq3SPoints, 4, false});

  static void expand(const uint8_t* block, Expanded& row) {
    for (size_t group = 0; group < 8; ++group) {
      const uint32_t high = block[66 + group];
      const auto point = [&](size_t i) {
        return kIq3SPoints[block[2 + 8 * group + i] | (high << (8 - i) & 0x100)];
      };
#pragma GCC unroll 4
      for (size_t i = 0; i < 4; ++i)
        row.codes[4 * group + i] =
            point(2 * i) | point(2 * i + 1) << 4 | kSigns<8>[block[74 + 4 * group + i]];
    }
    set_multipliers<8>(row, [&](size_t group) { return nibble(block + 106, group); });
  }

  static void pack(const Choices& choices, uint8_t* block) {
    for (size_t i = 0; i < 2 * kWords; ++i) {
      put<uint8_t>(block, 2, i, choices.points[i]);
      put<uint8_t>(block, 66, i / 8, choices.points[i] >> 8 << i % 8);
      put<uint8_t>(block, 74, i / 2, choices.signs[i / 2]);
      put<uint8_t>(block, 106, i / 16, choices.multipliers[i / 8] << i / 8 % 2 * 4);
    }
  }
};

/// For each 32 columns, 16 bits hold the high bits of four points, the multiplier and the levels' shift.
struct IQ1_S : ScaleFirst {
  static constexpr BlockCoding kCoding = lattice_coding(kIq1Levels, 32, 0.125F, kIq1Lattice);

  static void expand(const uint8_t* block, Expanded& row) {
    for (size_t group = 0; group < 8; ++group) {
      const uint32_t high = get<uint16_t>(block, 34, group);
      const uint32_t moved = (high >> 15) * kSignBits;
#pragma GCC unroll 4
      for (size_t i = 0; i < 4; ++i)
        row.codes[4 * group + i] = kIq1Points[block[2 + 4 * group + i] | (high >> 3 * i & 7) << 8] | moved;
    }
    set_multipliers<8>(row, [&](size_t group) { return nibble(block + 35 + 2 * group, 1) & 7; });
  }
};

/// Its scale is spread over the top bits of its four words of multipliers.
struct IQ1_M {
  static constexpr BlockCoding kCoding = lattice_coding(kIq1Levels, 16, 0.125F, kIq1Lattice);

  static Float16 scale(const uint8_t* block) {
    uint32_t bits = 0;
    for (size_t i = 0; i < 4; ++i) bits |= nibble(block + 49 + 2 * i, 1) << 4 * i;
    return {static_cast<uint16_t>(bits)};
  }

  static void expand(const uint8_t* block, Expanded& row) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kWords; ++i) {
      const uint32_t high = nibble(block + 32, i);
      row.codes[i] = kIq1Points[block[i] | (high & 7) << 8] | (high >> 3) * kSignBits;
    }
    set_multipliers<16>(
        row, [&](size_t group) { return get<uint16_t>(block, 48, group / 4) >> group % 4 * 3 & 7U; });
  }
};

/// A byte is a fraction whose first digits in base 3 are codes. Digit d of a run's byte i is its column d *
/// bytes + i.
struct TQ1_0 {
  static constexpr BlockCoding kCoding = {.layout = {kConsecutiveLevels<4, -1>, kColumns, kColumns},
                                          .highest_level = 1};

  struct Run {
    size_t bytes;
    size_t digits;
  };
  static constexpr std::array<Run, 3> kRuns = {{{32, 5}, {16, 5}, {4, 4}}};

  static Float16 scale(const uint8_t* block) { return get<Float16>(block, 52); }

  static void expand(const uint8_t* block, Expanded& row) {
    std::array<uint8_t, kColumns> codes;
    uint8_t* next = codes.data();
#pragma GCC unroll 3
    for (const auto [bytes, digits] : kRuns) {
#pragma GCC unroll 5
      for (size_t digit = 0; digit < digits; ++digit) {
        const uint8_t power = std::array<uint8_t, 5>{1, 3, 9, 27, 81}[digit];
        const size_t count = bytes;
#pragma omp simd
        for (size_t i = 0; i < count; ++i)
          next[i] =
              static_cast<uint8_t>(static_cast<uint16_t>(static_cast<uint8_t>(block[i] * power) * 3) >> 8);
        next += bytes;
      }
      block += bytes;
    }
    for (size_t i = 0; i < kWords; ++i)
      row.codes[i] = get<uint32_t>(codes.data(), 0, 2 * i) | get<uint32_t>(codes.data(), 4, 2 * i) << 4;
  }

  static void pack_row(const BlockRow& row, std::byte* stored) {
    auto* next = reinterpret_cast<uint8_t*>(stored);
    const uint8_t* codes = row.codes.data();
    for (const float scale : row.scales) {
      for (const auto [bytes, digits] : kRuns) {
        for (size_t i = 0; i < bytes; ++i) {
          uint32_t number = 0;
          for (size_t digit = 0; digit < 5; ++digit)
            number = 3 * number + (digit < digits ? codes[digit * bytes + i] : 0);
          *next++ = static_cast<uint8_t>((number * 256 + 242) / 243);
        }
        codes += bytes * digits;
      }
      put<uint16_t>(next, 0, 0, Float16::from(scale).bits);
      next += sizeof(Float16);
    }
  }
};

template <class Block, size_t kBytes>
[[gnu::flatten]] void unpack(const std::byte* stored, BlockRow& row) {
  constexpr size_t kGroups = Block::kCoding.layout.groups_per_block();
  for (size_t block = 0; block < row.scales.size(); ++block) {
    const auto* fields = reinterpret_cast<const uint8_t*>(stored) + block * kBytes;
    Expanded expanded;
    Block::expand(fields, expanded);
    const auto& words = expanded.codes;
    row.scales[block] = static_cast<float>(Block::scale(fields));
    if constexpr (kGroups > 1)
      std::copy_n(expanded.multipliers.begin(), kGroups, &row.multipliers[block * kGroups]);
    for (size_t i = 0; i < kWords; ++i) {
      const std::array<uint32_t, 2> bytes = {words[i] & 0x0F0F0F0F, words[i] >> 4 & 0x0F0F0F0F};
      std::memcpy(&row.codes[block * kColumns + 8 * i], bytes.data(), 8);
    }
  }
}

/// The codes are points of the lattice, with signs that it can store.
template <class Block, size_t kBytes>
void pack(const BlockRow& row, std::byte* stored) {
  constexpr size_t kPointColumns = Block::kCoding.lattice.columns;
  constexpr size_t kGroups = Block::kCoding.layout.groups_per_block();
  static const auto indices = [] {
    std::unordered_map<uint32_t, uint32_t> by_point;
    for (const uint32_t point : Block::kCoding.lattice.points) by_point.emplace(point, by_point.size());
    return by_point;
  }();
  for (size_t block = 0; block < row.scales.size(); ++block) {
    Choices choices{};
    const uint8_t* codes = &row.codes[block * kColumns];
    for (size_t first = 0, count = 0; first < kColumns; first += kPointColumns) {
      uint32_t point = 0;
      for (size_t i = 0; i < kPointColumns; ++i) {
        point |= (codes[first + i] & 7U) << shift_of(i);
        choices.signs[first / 8] |= uint32_t{codes[first + i]} >> 3 << (first + i) % 8;
      }
      choices.points[count++] = indices.at(point);
    }
    for (size_t i = 0; i < kGroups; ++i) choices.multipliers[i] = row.multipliers[block * kGroups + i] / 2;
    auto* bytes = reinterpret_cast<uint8_t*>(stored) + block * kBytes;
    put<uint16_t>(bytes, 0, 0, Float16::from(row.scales[block]).bits);
    Block::pack(choices, bytes);
  }
}

template <Type kType, class Block>
constexpr BlockCodec codec() {
  constexpr size_t kBytes = info_of(kType).block_bytes;
  BlockCodec result{kType, Block::kCoding, unpack<Block, kBytes>, nullptr};
  if constexpr (requires { Block::pack; }) result.pack = pack<Block, kBytes>;
  if constexpr (requires { Block::pack_row; }) result.pack = Block::pack_row;
  return result;
}

constexpr std::array kCodecs = {codec<Type::IQ2_XXS, IQ2_XXS>(), codec<Type::IQ2_XS, IQ2_XS>(),
                                codec<Type::IQ2_S, IQ2_S>(),     codec<Type::IQ3_XXS, IQ3_XXS>(),
                                codec<Type::IQ3_S, IQ3_S>(),     codec<Type::IQ1_S, IQ1_S>(),
                                codec<Type::IQ1_M, IQ1_M>(),     codec<Type::TQ1_0, TQ1_0>()};

}  // namespace

std::span<const BlockCodec> lattice_codecs() { return kCodecs; }

}  // namespace bitfold::gguf
