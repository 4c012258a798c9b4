// Times one module of a checkpoint as a model would meet it: with its weights out of the cache.
#include <algorithm>
#include <cstdio>
#include <random>

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "jobs/stored_weights.h"

namespace bitfold {
namespace {

/// Copies of the module take turns, and together they are several times larger than a last-level cache.
constexpr size_t kWorkingSetBytes = size_t{512} << 20;
constexpr size_t kMaxCopies = 512;

std::vector<LinearPtr> load_copies(const fs::path& path, const std::string& name, Runtime& runtime) {
  const StoredWeights weights(path, runtime);
  const CompressedModule* module = weights.find_compressed(name);
  if (module == nullptr) {
    throw Error(path.string(), fmt::format("it has no compressed module {}", name),
                "name one that `bitfold inspect --json` lists");
  }
  size_t bytes = 1;
  for (const TensorSpec& tensor : module->tensors) bytes += tensor.byte_size();
  std::vector<LinearPtr> copies(std::min(kWorkingSetBytes / bytes + 1, kMaxCopies));
  for (LinearPtr& copy : copies)
    copy = weights.linear({module->in_features(),
                           {{name, module->out_features()}},
                           /*requires_bias=*/false,
                           module->transposed});
  return copies;
}

void time_copies(benchmark::State& state, const std::vector<LinearPtr>& copies) {
  const auto tokens = static_cast<size_t>(state.range());
  Matrix x(tokens, copies.front()->in_features());
  Matrix y(tokens, copies.front()->out_features());
  std::mt19937 generator(0);
  std::ranges::generate(x.values(), [&] { return std::normal_distribution<float>()(generator); });

  copies.back()->apply(x, y);  // the first call allocates
  size_t turn = 0;
  while (state.KeepRunning()) copies[turn++ % copies.size()]->apply(x, y);
  state.counters["MAC"] = {static_cast<double>(tokens * x.columns() * y.columns()),
                           benchmark::Counter::kIsIterationInvariantRate};
}

/// Takes a last argument of `--isa=NAME` off the list.
std::optional<Isa> take_isa(std::vector<std::string>& arguments) {
  constexpr std::string_view kFlag = "--isa=";
  if (!arguments.back().starts_with(kFlag)) return std::nullopt;
  const Isa isa = require_isa(arguments.back().substr(kFlag.size()));
  arguments.pop_back();
  return isa;
}

void time_layer(const std::vector<std::string>& arguments, std::optional<Isa> isa) {
  Runtime runtime({.isa = isa});
  const std::vector<LinearPtr> copies = load_copies(arguments[0], arguments[1], runtime);
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library owns what it registers
  auto* timing = benchmark::RegisterBenchmark(arguments[1].c_str(),
                                              [&](benchmark::State& state) { time_copies(state, copies); });
  timing->ArgName("tokens")->UseRealTime()->Unit(benchmark::kMillisecond);
  for (size_t i = 2; i < arguments.size(); ++i) {
    const int64_t tokens = parse_integer(arguments[i]).value_or(0);
    if (tokens < 1) throw UsageError(arguments[i], "that is not a number of tokens", "use 1 or more");
    timing->Arg(tokens);
  }
  benchmark::RunSpecifiedBenchmarks();
}

}  // namespace
}  // namespace bitfold

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (argc < 4) {
    fmt::print(stderr,
               "usage: bitfold-time-layer MODEL MODULE TOKENS... [--isa=NAME] [--benchmark_format=json]\n");
    return 2;
  }
  std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::optional<bitfold::Isa> isa = bitfold::take_isa(arguments);
  bitfold::time_layer(arguments, isa);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bitfold-time-layer: %s\n", error.what());
  return 1;
}
