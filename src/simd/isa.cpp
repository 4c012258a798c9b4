#include "simd/isa.h"

#include <string>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {

std::string_view isa_name(Isa isa) { return isa == Isa::Avx2 ? "avx2" : "portable"; }

std::vector<Isa> available_isas() {
  std::vector<Isa> isas = {Isa::Portable};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c")) {
    isas.push_back(Isa::Avx2);
  }
#endif
  return isas;
}

Isa require_isa(std::string_view name) {
  std::vector<std::string> names;
  for (const Isa isa : available_isas()) {
    if (isa_name(isa) == name) return isa;
    names.emplace_back(isa_name(isa));
  }
  throw Error(fmt::format("--isa {}", name), "this build cannot run that instruction set on this CPU",
              "use one of: " + join(names));
}

}  // namespace bitfold
