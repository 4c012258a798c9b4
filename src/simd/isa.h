#pragma once

#include <string_view>
#include <vector>

namespace bitfold {

/// From slowest to fastest, among those that one processor can have.
enum class Isa { Portable, Avx2, Avx512, Neon };

std::string_view isa_name(Isa isa);

/// The instruction sets that this build has kernels for and this CPU runs. The last is the best.
std::vector<Isa> available_isas();

/// Throws if `name` is not among `available_isas()`.
Isa require_isa(std::string_view name);

}  // namespace bitfold
