#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace bitfold {

/// Each follows the one that it extends.
enum class Isa { Portable, Avx2, AvxVnni, Avx512, Avx512Vbmi, Avx512Bf16, Amx, Neon, I8mm };

/// The one whose vectors it has. An extension adds only faster products to that.
constexpr Isa vector_isa(Isa isa) {
  if (isa == Isa::AvxVnni) return Isa::Avx2;
  if (isa > Isa::Avx512 && isa <= Isa::Amx) return Isa::Avx512;
  return isa == Isa::I8mm ? Isa::Neon : isa;
}

constexpr bool has_vbmi(Isa isa) { return isa >= Isa::Avx512Vbmi && isa <= Isa::Amx; }
/// Whether batches are rounded to bfloat16 for some of their products.
constexpr bool has_bfloat16(Isa isa) { return isa == Isa::Avx512Bf16 || isa == Isa::Amx; }

std::string_view isa_name(Isa isa);
std::vector<std::string> isa_names();

/// The instruction sets that this build has kernels for and this CPU runs.
std::vector<Isa> available_isas();
/// What is used unless another is asked for.
Isa default_isa();

/// How many bytes ahead this processor is best asked for a stream of weights.
extern const size_t kPrefetchDistance;

/// Throws if `name` is not among `available_isas()`.
Isa require_isa(std::string_view name);

}  // namespace bitfold
