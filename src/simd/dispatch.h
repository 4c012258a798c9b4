#pragma once

#include "simd/isa.h"

// A family of kernels is a struct of function pointers. Its source file, compiled once for each instruction
// set, defines `const Table name` inside `namespace bitfold::BITFOLD_ISA`. This declares those copies, and
// `name(isa)`, which picks one.
#define BITFOLD_DECLARE_KERNEL_TABLE(Table, name)          \
  BITFOLD_DECLARE_VECTOR_COPIES(Table, name)               \
  inline const Table& name([[maybe_unused]] Isa isa) {     \
    return BITFOLD_PICK_BY_VECTORS(vector_isa(isa), name); \
  }

// The same for a family that multiplies integers, which has copies for the extensions that do that faster.
#define BITFOLD_DECLARE_DOT_KERNEL_TABLE(Table, name) \
  BITFOLD_DECLARE_VECTOR_COPIES(Table, name)          \
  BITFOLD_DECLARE_COPY(avxvnni, Table, name)          \
  BITFOLD_DECLARE_COPY(i8mm, Table, name)             \
  inline const Table& name([[maybe_unused]] Isa isa) { return BITFOLD_PICK_BY_DOTS(isa, name); }

// The same for a family that looks bytes up in large tables.
#define BITFOLD_DECLARE_LOOK_UP_KERNEL_TABLE(Table, name)                                                   \
  BITFOLD_DECLARE_VECTOR_COPIES(Table, name)                                                                \
  BITFOLD_DECLARE_COPY(avx512vbmi, Table, name)                                                             \
  inline const Table& name([[maybe_unused]] Isa isa) {                                                      \
    return BITFOLD_ON_X86(has_vbmi(isa), avx512vbmi::name, BITFOLD_PICK_BY_VECTORS(vector_isa(isa), name)); \
  }

#define BITFOLD_DECLARE_COPY(isa, Table, name) \
  namespace isa {                              \
  extern const Table name;                     \
  }

#define BITFOLD_DECLARE_VECTOR_COPIES(Table, name) \
  BITFOLD_DECLARE_COPY(portable, Table, name)      \
  BITFOLD_DECLARE_COPY(avx2, Table, name)          \
  BITFOLD_DECLARE_COPY(avx512, Table, name)        \
  BITFOLD_DECLARE_COPY(neon, Table, name)

#if defined(__x86_64__)
#define BITFOLD_ON_X86(condition, chosen, otherwise) ((condition) ? (chosen) : (otherwise))
#else
#define BITFOLD_ON_X86(condition, chosen, otherwise) (otherwise)
#endif

#if defined(__x86_64__)
#define BITFOLD_PICK_BY_VECTORS(isa, name) \
  ((isa) == Isa::Avx512 ? avx512::name : (isa) == Isa::Avx2 ? avx2::name : portable::name)
#define BITFOLD_PICK_BY_DOTS(isa, name) \
  ((isa) == Isa::AvxVnni ? avxvnni::name : BITFOLD_PICK_BY_VECTORS(vector_isa(isa), name))
#elif defined(__aarch64__)
#define BITFOLD_PICK_BY_VECTORS(isa, name) ((isa) == Isa::Neon ? neon::name : portable::name)
#define BITFOLD_PICK_BY_DOTS(isa, name) ((isa) == Isa::I8mm ? i8mm::name : BITFOLD_PICK_BY_VECTORS(isa, name))
#else
#define BITFOLD_PICK_BY_VECTORS(isa, name) (portable::name)
#define BITFOLD_PICK_BY_DOTS(isa, name) (portable::name)
#endif
