// Fields of up to 32 bits, least significant bit first, in 32-bit words that they may straddle.
#pragma once

#include <cstddef>
#include <cstdint>

namespace bitfold {

constexpr uint32_t low_bits(size_t count) { return static_cast<uint32_t>((uint64_t{1} << count) - 1); }

/// Reads only the words that hold the field.
inline uint32_t read_field(const uint32_t* words, size_t index, size_t bits) {
  const size_t word = index * bits / 32;
  const size_t shift = index * bits % 32;
  uint32_t field = words[word] >> shift;
  if (shift + bits > 32) field |= words[word + 1] << (32 - shift);
  return field & low_bits(bits);
}

/// The field's bits must still be zero. The stream's words are `stride` apart.
inline void write_field(uint32_t* words, size_t index, size_t bits, uint32_t field, size_t stride = 1) {
  const size_t word = index * bits / 32;
  const size_t shift = index * bits % 32;
  const uint64_t placed = uint64_t{field} << shift;
  words[word * stride] |= static_cast<uint32_t>(placed);
  if (shift + bits > 32) words[(word + 1) * stride] |= static_cast<uint32_t>(placed >> 32);
}

}  // namespace bitfold
