#include "simd/isa.h"

#include <algorithm>
#include <array>
#include <string>

#include <fmt/core.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/os/process.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

struct IsaInfo {
  Isa isa;
  std::string_view name;
  std::string_view needs;
};

constexpr std::array<IsaInfo, 4> kIsas = {{
    {Isa::Portable, "portable", "nothing"},
    {Isa::Avx2, "avx2", "an x86-64 processor with AVX2, FMA and F16C"},
    {Isa::Avx512, "avx512", "an x86-64 processor with AVX-512 F, BW, DQ, VL and VNNI"},
    {Isa::Neon, "neon", "a 64-bit Arm processor with the dot-product extension"},
}};

#if defined(__x86_64__)
/// Older versions of Clang do not know "f16c" in `__builtin_cpu_supports`.
bool has_f16c() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}
#endif

bool runs_here(Isa isa) {
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
  if (isa == Isa::Avx2) return avx2;
  if (isa == Isa::Avx512) {
#ifdef BITFOLD_AVX512_EMULATION
    return avx2;
#else
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512vnni");
#endif
  }
#elif defined(__aarch64__)
  constexpr uint64_t kDotProduct = 1 << 20;  // HWCAP_ASIMDDP
  if (isa == Isa::Neon) return (hardware_capabilities() & kDotProduct) != 0;
#endif
  return isa == Isa::Portable;
}

}  // namespace

std::string_view isa_name(Isa isa) { return std::ranges::find(kIsas, isa, &IsaInfo::isa)->name; }

std::vector<Isa> available_isas() {
  std::vector<Isa> isas;
  for (const IsaInfo& info : kIsas) {
    if (runs_here(info.isa)) isas.push_back(info.isa);
  }
  return isas;
}

Isa require_isa(std::string_view name) {
  const auto* info = std::ranges::find(kIsas, name, &IsaInfo::name);
  if (info != kIsas.end() && runs_here(info->isa)) return info->isa;
  std::vector<std::string> names;
  for (const Isa isa : available_isas()) names.emplace_back(isa_name(isa));
  throw Error(fmt::format("--isa {}", name),
              info == kIsas.end() ? "there is no such instruction set"
                                  : fmt::format("this CPU cannot run it: it needs {}", info->needs),
              "use one of: " + join(names));
}

}  // namespace bitfold
