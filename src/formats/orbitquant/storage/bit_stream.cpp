// Eight indices move at once, in a 64-bit word: three shifts close or open the gaps between its bytes.
#include "formats/orbitquant/storage/bit_stream.h"

#include <cstring>

namespace bitfold::orbitquant {
namespace {

constexpr uint64_t kEveryPair = 0x0001000100010001;
constexpr uint64_t kEveryFour = 0x0000000100000001;

/// Moves the upper of two neighbouring fields of `size` bits, in each lane that `lanes` marks the start of.
uint64_t move_fields(uint64_t word, uint64_t lanes, size_t size, size_t from, size_t to) {
  const uint64_t mask = lanes * ((uint64_t{1} << size) - 1);
  return (word & mask) | (word >> from & mask) << to;
}

uint64_t close_gaps(uint64_t word, size_t bits) {
  word = move_fields(word, kEveryPair, bits, 8, bits);
  word = move_fields(word, kEveryFour, 2 * bits, 16, 2 * bits);
  return move_fields(word, 1, 4 * bits, 32, 4 * bits);
}

uint64_t open_gaps(uint64_t word, size_t bits) {
  word = move_fields(word, 1, 4 * bits, 4 * bits, 32);
  word = move_fields(word, kEveryFour, 2 * bits, 2 * bits, 16);
  return move_fields(word, kEveryPair, bits, bits, 8);
}

// Whole words have a branch of their own, in which the copy is one instruction.

/// Bytes past the end read as zero.
uint64_t load_word(std::span<const std::byte> bytes) {
  uint64_t word = 0;
  if (bytes.size() >= sizeof word) {
    std::memcpy(&word, bytes.data(), sizeof word);
  } else {
    for (size_t i = 0; i < bytes.size(); ++i) word |= std::to_integer<uint64_t>(bytes[i]) << 8 * i;
  }
  return word;
}

void store_word(std::span<uint8_t> bytes, uint64_t word) {
  if (bytes.size() >= sizeof word) {
    std::memcpy(bytes.data(), &word, sizeof word);
  } else {
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<uint8_t>(word >> 8 * i);
  }
}

}  // namespace

// A word's spare bytes land only on indices that have already been read.
[[gnu::flatten]] std::span<uint8_t> pack_indices(std::span<uint8_t> indices, size_t bits) {
  // The usual width has a loop that the compiler vectorises.
  const size_t pairs = bits == 4 ? indices.size() / kIndicesPerWord * bits : 0;
#pragma omp simd
  for (size_t i = 0; i < pairs; ++i) {
    indices[i] = static_cast<uint8_t>(indices[2 * i] | indices[2 * i + 1] << 4);
  }
  for (size_t read = 2 * pairs, written = pairs; read < indices.size();
       read += kIndicesPerWord, written += bits) {
    store_word(indices.subspan(written), close_gaps(load_word(std::as_bytes(indices.subspan(read))), bits));
  }
  return indices.first(packed_bytes(indices.size(), bits));
}

[[gnu::flatten]] void unpack_indices(std::span<const std::byte> stream, size_t bits, size_t first,
                                     std::span<uint8_t> indices) {
  const size_t skipped_bits = first * bits % 8;
  const size_t pairs = bits == 4 && skipped_bits == 0 ? indices.size() / 2 : 0;
  const std::byte* source = stream.data() + first * bits / 8;
  uint8_t* target = indices.data();
#pragma omp simd
  for (size_t i = 0; i < pairs; ++i) {
    target[2 * i] = std::to_integer<uint8_t>(source[i]) & 0xF;
    target[2 * i + 1] = std::to_integer<uint8_t>(source[i]) >> 4;
  }
  for (size_t read = first * bits / 8 + pairs, written = 2 * pairs; written < indices.size();
       read += bits, written += kIndicesPerWord) {
    store_word(indices.subspan(written), open_gaps(load_word(stream.subspan(read)) >> skipped_bits, bits));
  }
}

}  // namespace bitfold::orbitquant
