#include "limit_kernels.h"

#include "backends/cpu/kernels/integer_tile.h"

namespace bitfold::BITFOLD_ISA {
namespace {

[[gnu::flatten]] uint32_t read(std::span<const uint8_t> memory) {
  U32 sums{};
  for (size_t line = 0; line < memory.size(); line += kLineBytes) {
    prefetch_stream(&memory[line]);
    unroll<kLineBytes / kVectorBytes>(
        [&](auto v) { sums += load_bits<U32>(&memory[line + v * kVectorBytes]); });
  }
  return sum_of_lanes(sums);
}

/// Feeds each of a tile's worth of sums to `step`, `rounds` times over.
template <class Vector, class Step>
[[gnu::flatten]] void repeat(size_t rounds, const Step& step) {
  Vector sums[kAccumulators];
  unroll<kAccumulators>([&](auto i) { sums[i] = pinned(Vector{} + i.value); });
  for (size_t round = 0; round < rounds; ++round) {
    unroll<kAccumulators>([&](auto i) { sums[i] = pinned(step(sums[i])); });
  }
  unroll<kAccumulators>([&](auto i) { [[maybe_unused]] const volatile Vector kept = sums[i]; });
}

size_t multiply_bytes(size_t rounds) {
  const U8 weights = pinned(U8{} + 3);
  // A sum is its own operand, so that no product can be reused. That would serialise an instruction set which
  // multiplies and adds apart, but for the many sums in flight.
  repeat<SmallByteDot::Sum>(rounds,
                            [&](auto sums) { return SmallByteDot::add(sums, weights, as<U8>(sums)); });
  return rounds * kAccumulators * kVectorBytes;
}

size_t multiply_floats(size_t rounds) {
  const F32 half = pinned(splat(0.5F));
  repeat<F32>(rounds, [&](F32 sums) { return mul_add(sums, half, half); });
  return rounds * kAccumulators * kLanes;
}

}  // namespace

const LimitKernels limit_kernels = {read, multiply_bytes, multiply_floats};

}  // namespace bitfold::BITFOLD_ISA
