#include "backends/cpu/kernels/byte_codebook_kernels.h"

#include "backends/cpu/kernels/byte_table.h"
#include "backends/cpu/kernels/integer_tile.h"

namespace bitfold::BITFOLD_ISA {
namespace {

template <size_t Bits, bool kAdds>
[[gnu::flatten, gnu::noinline]] void expand_as(const IndexLines& indices, const ByteRuns& target) {
  using Low = Packed<plain_coding(Bits), ByteDot>;
  using High = Packed<Coding::Plain2, ByteDot>;
  constexpr size_t kEntries = table_entries(Bits);
  constexpr size_t kSteps = std::max<size_t>(Low::kSteps, Bits > 8 ? High::kSteps : 1);
  // Copies, which no store can change, so that they stay in registers.
  auto [bits, lines, high_lines, table, upcoming, pace] = indices;
  auto [line, runs, run_lines, scale] = target;
  const auto expand_steps = [&](const uint8_t* __restrict table_of_element, const uint8_t* low,
                                const uint8_t* high, uint8_t* __restrict expanded) {
    unroll<kSteps>([&](auto step) __attribute__((always_inline)) {
      for (size_t offset = 0; offset < kLineBytes; offset += kVectorBytes) {
        uint8_t* place = expanded + step * kLineBytes + offset;
        const U8 found =
            entries_at(std::span<const uint8_t, kEntries>(table_of_element, kEntries),
                       Low{}.operand(low + bytes_of_steps<Low>(step) + offset, step % Low::kSteps),
                       Bits > 8 ? High{}.operand(high + offset, step) : U8{});
        store_bits(place, kAdds ? load_bits<U8>(place) + found : found);
      }
    });
  };
  for (; runs > 0; --runs) {
    for (size_t offset = 0; !kAdds && offset < kLineBytes; offset += kVectorBytes)
      store_bits(line + offset, splat(scale));
    line += kLineBytes;
    for (const uint8_t* end = line + run_lines * kLineBytes; line != end; line += kSteps * kLineBytes) {
      for (size_t i = 0; i < bytes_of_steps<Low>(kSteps) / kLineBytes; ++i, upcoming += pace)
        prefetch</*Locality=*/2>(upcoming);
      expand_steps(table, lines, high_lines, line);
      lines += bytes_of_steps<Low>(kSteps);
      if constexpr (Bits > 8) {
        prefetch_stream(high_lines);
        high_lines += kLineBytes;
      }
    }
  }
}

template <bool kAdds>
void expand(const IndexLines& indices, const ByteRuns& target) {
  if (indices.bits <= 2) return expand_as<2, kAdds>(indices, target);
  if (indices.bits == 3) return expand_as<3, kAdds>(indices, target);
  if (indices.bits == 4) return expand_as<4, kAdds>(indices, target);
  if (indices.bits == 5) return expand_as<5, kAdds>(indices, target);
  if (indices.bits == 6) return expand_as<6, kAdds>(indices, target);
  if (kAdds || indices.bits <= 8) return expand_as<8, kAdds>(indices, target);
  expand_as<10, false>(indices, target);
}

}  // namespace

const ByteCodebookKernels byte_codebook_kernels = {expand<false>, expand<true>};

}  // namespace bitfold::BITFOLD_ISA
