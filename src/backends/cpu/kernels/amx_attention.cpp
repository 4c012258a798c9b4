// A page is turned into right operands once for all of a task's queries.
#include "backends/cpu/kernels/amx_kernels.h"
#include "backends/cpu/kernels/attention_queries.h"
#include "backends/cpu/kernels/square.h"

namespace bitfold::amx {
namespace {

/// Pairs the first `rows` rows of a matrix, and pads them with zeros to whole squares.
template <class T>
[[gnu::flatten]] void pair_rows(const T* matrix, size_t rows, size_t columns, BFloat16* pairs) {
  for (size_t row = 0; row < round_up(rows, kSquareSide); row += 2) {
    for (size_t i = 0; i < columns; i += kLanes, pairs += 2 * kLanes) {
      const auto part = [&](size_t of_row) {
        return of_row < rows ? load(matrix + of_row * columns + i) : F32{};
      };
      store_bits(pairs, bfloat16_pairs(part(row), part(row + 1)));
    }
  }
}

struct PairedPage {
  size_t first_position;
  size_t padded_dim;
  BFloat16* keys;
  BFloat16* values;
  const BFloat16* scales;
};

/// For up to a square's queries from `first` on, which are `rounded` and see `used` slots.
[[gnu::flatten]] void absorb_page(const Queries& queries, size_t first, const BFloat16* rounded,
                                  const PairedPage& page, size_t used) {
  const size_t count = std::min(kSquareSide, queries.count() - first);
  const size_t query_bytes = page.padded_dim * sizeof(BFloat16);
  F32 dots[kPagePositions / kSquareSide][kSquareSide][kSquareVectors];
  for (size_t slot = 0; slot < kPagePositions; slot += kSquareSide)
    multiply_square({rounded, query_bytes}, {page.keys + 2 * slot, 2 * kPagePositions * sizeof(BFloat16)},
                    query_bytes, dots[slot / kSquareSide]);

  float corrections[kSquareSide];
  alignas(kCacheLine) BFloat16 weights[kSquareSide][kPagePositions];
  for (size_t q = 0; q < count; ++q) {
    float scores[kPagePositions];
    for (size_t slot = 0; slot < kPagePositions; slot += kLanes)
      store(scores + slot, dots[slot / kSquareSide][q][slot % kSquareSide / kLanes]);
    corrections[q] = queries.weigh(scores, page.scales, page.first_position, first + q);
    round_to_bfloat16({scores, used}, weights[q]);
  }

  for (size_t dim = 0; dim < page.padded_dim; dim += kSquareSide) {
    multiply_square({weights, sizeof weights[0]}, {page.values + 2 * dim, 2 * query_bytes},
                    round_up(used, kSquareSide) * sizeof(BFloat16), dots[0]);
    for (size_t q = 0; q < count; ++q) {
      float* sums = queries.sums(first + q) + dim;
      unroll<kSquareVectors>([&](auto v) {
        store(sums + v * kLanes, mul_add(load(sums + v * kLanes), splat(corrections[q]), dots[0][q][v]));
      });
    }
  }
}

}  // namespace

void attend_in_squares(const AttentionTask& task, float* scratch) {
  const Tiles tiles;
  const PageLayout& layout = task.cache.layout;
  const size_t padded_dim = layout.padded_dim();
  const Queries queries(task, scratch);
  auto* keys = reinterpret_cast<BFloat16*>(queries.scaled(queries.count()));
  BFloat16* values = keys + kPagePositions * padded_dim;
  BFloat16* rounded = values + kPagePositions * padded_dim;
  for (size_t q = 0; q < queries.count(); ++q)
    round_to_bfloat16({queries.scaled(q), layout.head_dim}, rounded + q * padded_dim);

  with_page_type(layout, [&]<class T>(T* /*type*/) {
    for (size_t page = queries.first_page(); queries.sees_from(page); page += kPagePositions) {
      const T* stored = page_at<T>(task.cache, page);
      pair_rows(stored, layout.head_dim, kPagePositions, keys);
      pair_rows(stored + layout.key_elements(), queries.slots_seen(page, 0, queries.count()), padded_dim,
                values);
      const PairedPage paired{page, padded_dim, keys, values, scales_at<T>(task.cache, page)};
      for (size_t first = 0; first < queries.count(); first += kSquareSide) {
        const size_t used = queries.slots_seen(page, first, std::min(kSquareSide, queries.count() - first));
        if (used > 0) absorb_page(queries, first, rounded + first * padded_dim, paired, used);
      }
    }
  });
  queries.finish();
}

}  // namespace bitfold::amx
