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

constexpr std::array<IsaInfo, 9> kIsas = {{
    {Isa::Portable, "portable", "nothing"},
    {Isa::Avx2, "avx2", "an x86-64 processor with AVX2, FMA and F16C"},
    {Isa::AvxVnni, "avxvnni", "an x86-64 processor with AVX2, FMA, F16C and AVX-VNNI"},
    {Isa::Avx512, "avx512", "an x86-64 processor with AVX-512 F, BW, DQ, VL and VNNI"},
    {Isa::Avx512Vbmi, "avx512vbmi", "an x86-64 processor with AVX-512 F, BW, DQ, VL, VNNI and VBMI"},
    {Isa::Avx512Bf16, "avx512bf16", "an x86-64 processor with AVX-512 F, BW, DQ, VL, VNNI, VBMI and BF16"},
    {Isa::Amx, "amx", "an x86-64 processor with AMX for int8 and BF16, and Linux 5.16 or later"},
    {Isa::Neon, "neon", "a 64-bit Arm processor with the dot-product extension"},
    {Isa::I8mm, "i8mm", "a 64-bit Arm processor with the dot-product and int8 matrix extensions"},
}};

#if defined(__x86_64__)
/// For the features that older compilers do not know in `__builtin_cpu_supports`.
struct Cpuid {
  Cpuid(unsigned leaf, unsigned subleaf) { __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx); }

  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

bool runs_here(Isa isa) {
  constexpr unsigned kAvxVnni = 1 << 4;
  constexpr unsigned kBf16 = 1 << 5;
  constexpr unsigned kAmx = 1 << 22 | 1 << 24 | 1 << 25;  // BF16, the tiles, int8
  if (isa == Isa::Avx2)
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           (Cpuid(1, 0).ecx & bit_F16C) != 0;
  if (isa == Isa::Portable || vector_isa(isa) == Isa::Neon) return isa == Isa::Portable;
  if (!runs_here(Isa::Avx2)) return false;
  if (BITFOLD_EMULATE_AVX512) return true;
  if (isa == Isa::AvxVnni) return (Cpuid(7, 1).eax & kAvxVnni) != 0;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512vnni");
  if (!avx512 || isa == Isa::Avx512) return avx512;
  if (!__builtin_cpu_supports("avx512vbmi")) return false;
  if (isa == Isa::Avx512Vbmi) return true;
  if ((Cpuid(7, 1).eax & kBf16) == 0) return false;
  return isa == Isa::Avx512Bf16 || BITFOLD_EMULATE_AMX ||
         ((Cpuid(7, 0).edx & kAmx) == kAmx && enable_tile_registers());
}

bool is_zen_1_or_2() noexcept {
  __builtin_cpu_init();
  return __builtin_cpu_is("amdfam17h");
}
#else
bool runs_here(Isa isa) {
#if defined(__aarch64__)
  constexpr uint64_t kDotProduct = 1 << 20;  // HWCAP_ASIMDDP
  constexpr uint64_t kI8mm = 1 << 13;        // HWCAP2_I8MM
  const auto [first, second] = hardware_capabilities();
  if (vector_isa(isa) == Isa::Neon)
    return (first & kDotProduct) != 0 && (isa == Isa::Neon || (second & kI8mm) != 0);
#endif
  return isa == Isa::Portable;
}

bool is_zen_1_or_2() noexcept { return false; }
#endif

}  // namespace

// A Zen 2 decodes a tenth more slowly with anything beyond 1,024.
const size_t kPrefetchDistance = is_zen_1_or_2() ? 1024 : 4096;

std::string_view isa_name(Isa isa) { return std::ranges::find(kIsas, isa, &IsaInfo::isa)->name; }

std::vector<std::string> isa_names() {
  std::vector<std::string> names(kIsas.size());
  std::ranges::transform(kIsas, names.begin(), &IsaInfo::name);
  return names;
}

std::vector<Isa> available_isas() {
  std::vector<Isa> isas;
  for (const IsaInfo& info : kIsas) {
    if (runs_here(info.isa)) isas.push_back(info.isa);
  }
  return isas;
}

Isa default_isa() {
  // A dense model is the measure of the others, so it stays in float32. AMX and i8mm have not been timed.
  const auto suits = [](const IsaInfo& info) {
    return !has_bfloat16(info.isa) && info.isa != Isa::I8mm && runs_here(info.isa);
  };
  return std::find_if(kIsas.rbegin(), kIsas.rend(), suits)->isa;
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
