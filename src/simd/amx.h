// AMX's eight tiles, each of 16 rows of 64 bytes. The instructions are written out because GCC 12's
// intrinsics do not tell it what memory they read, and it drops the stores that fill that memory.
#pragma once

#include "simd/avx512bf16.h"

#define BITFOLD_HAS_TILES

namespace bitfold::amx {

/// Of the left operand, and of the right.
enum class Signs { Both, Left, Right, Neither };

}  // namespace bitfold::amx

#ifdef BITFOLD_TILE_EMULATION
#include BITFOLD_TILE_EMULATION
#else
namespace bitfold::amx {

/// This thread may use the tiles while it lives.
class Tiles {
 public:
  Tiles() {
    struct alignas(64) Configuration {
      uint8_t palette[16] = {1};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Configuration kWholeTiles;
    asm volatile("ldtilecfg %0" : : "m"(kWholeTiles));
  }
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;
  ~Tiles() { asm volatile("tilerelease"); }
};

template <int Tile>
inline void zero_tile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
}

template <int Tile>
inline void load_tile(const void* rows, size_t stride_bytes) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(rows), "r"(stride_bytes), "i"(Tile) : "memory");
}

template <int Tile>
inline void store_tile(void* rows, size_t stride_bytes) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(rows), "r"(stride_bytes), "i"(Tile) : "memory");
}

/// Word j of row i of the sums gains, for every k, the dot of word k of the left's row i and word j of the
/// right's row k. A word is two bfloat16 here, and four bytes below.
template <int Sums, int Left, int Right>
inline void add_bfloat16_tile_dots() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
}

template <int Sums, int Left, int Right, Signs kSigns>
inline void add_byte_tile_dots() {
  if constexpr (kSigns == Signs::Both) {  // NOLINT(bugprone-branch-clone): the instructions differ
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
  } else if constexpr (kSigns == Signs::Left) {
    asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
  } else if constexpr (kSigns == Signs::Right) {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
  } else {
    asm volatile("tdpbuud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
  }
}

}  // namespace bitfold::amx
#endif
