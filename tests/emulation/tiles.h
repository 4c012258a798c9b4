// The primitives of simd/amx.h in plain C++, after the pseudocode of Intel's manual.
#pragma once

#include <cstdlib>

namespace bitfold::amx {
namespace emulated {

constexpr size_t kSide = 16;

struct State {
  bool is_configured;
  U32 tiles[8][kSide];
};

[[gnu::noinline]] inline State& state() {
  thread_local State of_thread;
  return of_thread;
}

/// The processor would raise an exception for tiles that are not configured.
inline U32* tile(int number) {
  if (!state().is_configured) std::abort();
  return state().tiles[number];
}

template <class Add>
[[gnu::noinline]] void add_dots(U32* sums, const U32* left, const U32* right, const Add& add) {
  for (size_t i = 0; i < kSide; ++i) {
    for (size_t k = 0; k < kSide; ++k) sums[i] = add(sums[i], U32{} + left[i][k], right[k]);
  }
}

template <bool kSigned>
U32 byte_of(U32 words, size_t byte) {
  const U32 on_top = words << (24 - 8 * byte);
  return kSigned ? as<U32>(as<I32>(on_top) >> 24) : on_top >> 24;
}

}  // namespace emulated

class Tiles {
 public:
  Tiles() { emulated::state() = {true, {}}; }
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;
  ~Tiles() { emulated::state().is_configured = false; }
};

template <int Tile>
void zero_tile() {
  for (size_t i = 0; i < emulated::kSide; ++i) emulated::tile(Tile)[i] = U32{};
}

template <int Tile>
void load_tile(const void* rows, size_t stride_bytes) {
  for (size_t i = 0; i < emulated::kSide; ++i)
    emulated::tile(Tile)[i] = load_bits<U32>(static_cast<const std::byte*>(rows) + i * stride_bytes);
}

template <int Tile>
void store_tile(void* rows, size_t stride_bytes) {
  for (size_t i = 0; i < emulated::kSide; ++i)
    store_bits(static_cast<std::byte*>(rows) + i * stride_bytes, emulated::tile(Tile)[i]);
}

template <int Sums, int Left, int Right>
void add_bfloat16_tile_dots() {
  emulated::add_dots(emulated::tile(Sums), emulated::tile(Left), emulated::tile(Right),
                     [](U32 sums, U32 a, U32 b) { return as<U32>(add_bfloat16_dots(as<F32>(sums), a, b)); });
}

template <int Sums, int Left, int Right, Signs kSigns>
void add_byte_tile_dots() {
  constexpr bool kLeft = kSigns == Signs::Both || kSigns == Signs::Left;
  constexpr bool kRight = kSigns == Signs::Both || kSigns == Signs::Right;
  emulated::add_dots(emulated::tile(Sums), emulated::tile(Left), emulated::tile(Right),
                     [](U32 sums, U32 a, U32 b) {
                       for (size_t byte = 0; byte < 4; ++byte)
                         sums += emulated::byte_of<kLeft>(a, byte) * emulated::byte_of<kRight>(b, byte);
                       return sums;
                     });
}

}  // namespace bitfold::amx
