#include "backends/cpu/kernels/compact_kernels.h"

#include "backends/cpu/kernels/byte_table.h"
#include "backends/cpu/kernels/integer_tile.h"

namespace bitfold::BITFOLD_ISA {
namespace {

constexpr size_t kRunLines = Compaction::kRunLines;

/// Where it takes more than a few instructions, points are fetched one at a time.
template <class Bytes>
constexpr bool kHasWideTables = kVectorBytes == 64 && requires(Bytes indices) {
  look_up_bytes(std::declval<std::span<const uint8_t, 128>>(), indices);
};

/// For each pair and vector of rows: with wide tables the folded points, and otherwise their indices.
template <size_t Bits, size_t Pairs>
void find_points(const Compaction& compaction, const uint8_t* lines, U16 (&found)[Pairs][kPanelVectors]) {
  constexpr size_t kPoints = size_t{1} << Bits;
  const std::span<const uint8_t, 2 * kPoints> bytes(compaction.point_bytes, 2 * kPoints);
  unroll<Pairs / 2 * kPanelVectors>([&](auto i) __attribute__((always_inline)) {
    constexpr size_t kLine = i / kPanelVectors;
    constexpr size_t kVector = i % kPanelVectors;
    const uint8_t* column = lines + kVector * kVectorBytes;
    auto low = load_bits<U16>(column + kLine * kLineBytes);
    U16 high{};
    unroll<Bits - 8>([&](auto bit) {
      const auto plane = load_bits<U16>(column + (Pairs / 2 + bit * Pairs / 16 + kLine / 8) * kLineBytes);
      high |=
          Bits == 9 && kHasWideTables<U8> ? plane >> kLine % 8 : (plane >> kLine % 8 & 0x0101) << bit.value;
    });
    if constexpr (kHasWideTables<U8>) {
      const U8 first = entries_at(bytes.template first<kPoints>(), as<U8>(low), as<U8>(high));
      high = as<U16>(entries_at(bytes.template last<kPoints>(), as<U8>(low), as<U8>(high)));
      low = as<U16>(first);
    }
    found[2 * kLine][kVector] = (low & 0xFF) | high << 8;
    found[2 * kLine + 1][kVector] = low >> 8 | (high & 0xFF00);
  });
}

/// Writes a run's lines, but for their signs.
template <size_t kPointColumns, size_t Pairs>
void fetch_points(const uint32_t* points, const U16 (&indices)[Pairs][kPanelVectors], uint8_t* line) {
  const auto put = [](uint8_t* place, uint32_t codes) {
    asm("" : "+r"(codes));  // GCC would build vectors of them, which takes twice as long
    store_bits(place, codes);
  };
  for (const auto& pair : indices) {
    unroll<kPanelRows>([&](auto row) __attribute__((always_inline)) {
      auto both = load_bits<uint32_t>(reinterpret_cast<const uint8_t*>(pair) + row * kStepBytes);
      asm("" : "+r"(both));
      const uint32_t first = points[both & 0xFFFF];
      const uint32_t second = points[both >> 16];
      put(line + row * kStepBytes, kPointColumns == 8 ? first : first | second << 4);
      if constexpr (kPointColumns == 8) put(line + kLineBytes + row * kStepBytes, second);
    });
    line += kPointColumns / 4 * kLineBytes;
  }
}

template <size_t kPointColumns>
U32 unfolded(U32 pair, size_t line) {
  if constexpr (kPointColumns == 4)
    return (pair & 0xF0F00F0F) | (pair << 12 & 0x0F0F0000) | (pair >> 12 & 0xF0F0);
  return line % 2 == 0 ? (pair & 0x3333) | (pair << 14 & 0x33330000)
                       : (pair >> 16 & 0x3333) | (pair >> 2 & 0x33330000);
}

template <size_t Bits, size_t kPointColumns>
[[gnu::flatten, gnu::noinline]] void expand_lattice(const Compaction& compaction, const uint8_t* lines,
                                                    uint8_t* expanded) {
  constexpr size_t kPairs = Compaction::kRunColumns / kPointColumns / 2;
  U16 found[kPairs][kPanelVectors];
  find_points<Bits>(compaction, lines, found);
  if constexpr (!kHasWideTables<U8>) fetch_points<kPointColumns>(compaction.points, found, expanded);
  const uint8_t* signs = lines + kPairs * Bits / 16 * kLineBytes;
  const auto put_lines = [&](const auto& negative) __attribute__((always_inline)) {
    unroll<kRunLines * kPanelVectors>([&](auto i) __attribute__((always_inline)) {
      constexpr size_t kLine = i / kPanelVectors;
      constexpr size_t kVector = i % kPanelVectors;
      const U32 codes = kHasWideTables<U8> ? unfolded<kPointColumns>(
                                                 as<U32>(found[kLine * 4 / kPointColumns][kVector]), kLine)
                                           : load_bits<U32>(expanded + i * kVectorBytes);
      store_bits(expanded + i * kVectorBytes,
                 codes | (negative(signs + kVector * kVectorBytes, kLine) & 0x88888888));
    });
  };
  if (compaction.shared_sign)
    return put_lines([](const uint8_t* bits, size_t line) {
      return as<U32>(as<I32>(load_bits<U32>(bits) << (31 - line)) >> 31);
    });
  put_lines([](const uint8_t* bits, size_t line) {
    return load_bits<U32>(bits + line / 4 * kLineBytes) << (3 - line % 4);
  });
}

[[gnu::flatten, gnu::noinline]] void expand_ternary(const Compaction& /*compaction*/, const uint8_t* lines,
                                                    uint8_t* expanded) {
  for (size_t offset = 0; offset < kLineBytes; offset += kVectorBytes) {
    U8 fraction{};
    U8 codes{};
    unroll<2 * kRunLines>([&](auto step) {
      if constexpr (step % Compaction::kDigits == 0)
        fraction = load_bits<U8>(lines + step / Compaction::kDigits * kLineBytes + offset);
      constexpr uint8_t kOne = step % 2 == 0 ? 1 : 16;
      const U8 digits = fraction > 170 ? U8{} + uint8_t{2 * kOne} : fraction > 85 ? U8{} + kOne : U8{};
      fraction += fraction + fraction;
      codes = step % 2 == 0 ? digits : codes | digits;
      if constexpr (step % 2 == 1) store_bits(expanded + step / 2 * kLineBytes + offset, codes);
    });
  }
}

using ExpandCodes = void (*)(const Compaction& compaction, const uint8_t* lines, uint8_t* expanded);

ExpandCodes expansion_of(const Compaction& compaction) {
  if (compaction.points == nullptr) return expand_ternary;
  constexpr ExpandCodes kOfFour[] = {expand_lattice<8, 4>, expand_lattice<9, 4>};
  constexpr ExpandCodes kOfEight[] = {expand_lattice<8, 8>, expand_lattice<9, 8>, expand_lattice<10, 8>,
                                      expand_lattice<11, 8>};
  return (compaction.point_columns == 4 ? kOfFour : kOfEight)[compaction.index_bits - 8];
}

void expand(const Compaction& compaction, const uint8_t* compact, size_t runs, uint8_t* expanded) {
  using RowBytes [[gnu::vector_size(kPanelRows)]] = uint8_t;
  const ExpandCodes expand_codes = expansion_of(compaction);
  const size_t run_bytes = compaction.run_bytes;
  const size_t factor_bytes = compaction.factor_bytes();
  for (; runs > 0; --runs, compact += run_bytes, expanded += kRunLines * kLineBytes) {
    for (size_t byte = 0; byte < run_bytes; byte += kLineBytes) prefetch_stream(compact + byte);
    for (size_t i = 0; i < kPanelRows; i += kLanes, expanded += kVectorBytes)
      store_bits(expanded, load(reinterpret_cast<const Float16*>(compact) + i));
    const uint8_t* halved = compact + Compaction::kScaleBytes;
    for (; halved != compact + factor_bytes; halved += kPanelRows, expanded += 2 * kPanelRows) {
      const auto pairs = load_bits<RowBytes>(halved);
      store_bits(expanded, (pairs & 15) * 2 + 1);
      store_bits(expanded + kPanelRows, (pairs >> 4) * 2 + 1);
    }
    expand_codes(compaction, halved, expanded);
  }
}

}  // namespace

const CompactKernels compact_kernels = {expand};

}  // namespace bitfold::BITFOLD_ISA
