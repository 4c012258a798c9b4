// Measures what this machine can sustain, on all of its cores, and prints it as JSON. The one argument, if
// there is one, names an instruction set to keep to.
#include <algorithm>
#include <atomic>
#include <cstdio>

#include <fmt/core.h>

#include "backends/runtime.h"
#include "base/median.h"
#include "base/stopwatch.h"
#include "limit_kernels.h"

namespace bitfold {
namespace {

/// In each trial, every thread does `work(thread)` and says how much that was.
std::vector<double> rates_of(ThreadPool& pool, FunctionRef<size_t(size_t thread)> work) {
  constexpr size_t kTrials = 15;
  std::vector<double> rates(kTrials);
  for (double& rate : rates) {
    std::atomic<size_t> amount = 0;
    const Stopwatch stopwatch;
    pool.for_each(pool.size(), [&](size_t thread) { amount += work(thread); });
    rate = static_cast<double>(amount) / stopwatch.seconds();
  }
  return rates;
}

/// On a shared host, the best trial is a moment's luck that no longer run can match.
double sustained_rate(ThreadPool& pool, FunctionRef<size_t(size_t thread)> work) {
  return median(rates_of(pool, work));
}

void measure_limits(std::optional<Isa> isa) {
  constexpr size_t kRounds = size_t{1} << 21;
  constexpr size_t kMemoryBytes = size_t{1} << 30;  // far beyond any cache
  Runtime runtime({.isa = isa});
  const LimitKernels& kernels = limit_kernels(runtime.isa);

  const size_t share = kMemoryBytes / runtime.pool.size() / 1024 * 1024;
  Buffer<uint8_t> memory(kMemoryBytes);
  runtime.pool.for_each(runtime.pool.size(),
                        [&](size_t thread) { std::fill_n(&memory[thread * share], share, 1); });
  const double bytes = sustained_rate(runtime.pool, [&](size_t thread) {
    kernels.read({&memory[thread * share], share});
    return share;
  });
  const double int8 = sustained_rate(runtime.pool, [&](size_t) { return kernels.multiply_bytes(kRounds); });
  const double float32 =
      sustained_rate(runtime.pool, [&](size_t) { return kernels.multiply_floats(kRounds); });
  fmt::print(R"({{"isa": "{}", "threads": {}, "read_bytes_per_s": {:.4g}, "int8_mac_per_s": {:.4g}, )"
             R"("float32_mac_per_s": {:.4g}}})"
             "\n",
             isa_name(runtime.isa), runtime.pool.size(), bytes, int8, float32);
}

}  // namespace
}  // namespace bitfold

int main(int argc, char** argv) try {
  bitfold::measure_limits(argc > 1 ? std::optional(bitfold::require_isa(argv[1])) : std::nullopt);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bitfold-limits: %s\nusage: bitfold-limits [ISA]\n", error.what());
  return 1;
}
