#pragma once

#include "simd/isa.h"

// A family of kernels is a struct of function pointers. Its source file, compiled once for each instruction
// set, defines `const Table name` inside `namespace bitfold::BITFOLD_ISA`. This declares those copies, and
// `name(isa)`, which picks one.
#define BITFOLD_DECLARE_KERNEL_TABLE(Table, name) \
  namespace portable {                            \
  extern const Table name;                        \
  }                                               \
  namespace avx2 {                                \
  extern const Table name;                        \
  }                                               \
  namespace avx512 {                              \
  extern const Table name;                        \
  }                                               \
  namespace neon {                                \
  extern const Table name;                        \
  }                                               \
  inline const Table& name([[maybe_unused]] Isa isa) { return BITFOLD_PICK_KERNEL_TABLE(isa, name); }

#if defined(__x86_64__)
#define BITFOLD_PICK_KERNEL_TABLE(isa, name) \
  ((isa) == Isa::Avx512 ? avx512::name : (isa) == Isa::Avx2 ? avx2::name : portable::name)
#elif defined(__aarch64__)
#define BITFOLD_PICK_KERNEL_TABLE(isa, name) ((isa) == Isa::Neon ? neon::name : portable::name)
#else
#define BITFOLD_PICK_KERNEL_TABLE(isa, name) (portable::name)
#endif
