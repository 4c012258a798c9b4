// A centroid is consecutive outputs of one column, so it is loaded straight into the lanes of a sum or of a
// column. A large codebook misses the L2 cache, so speed is a matter of how many loads are in flight: a run
// of fields is first unpacked to byte offsets, which leaves few instructions between one load and the next.
#include "backends/cpu/kernels/codebook_kernels.h"

#include "backends/cpu/kernels/float_tile.h"
#include "backends/cpu/kernels/panel.h"
#include "weights/bit_fields.h"

namespace bitfold::BITFOLD_ISA {
namespace {

/// A run of one vector row's columns, ready to be looked up.
template <class T, bool HasResidual>
class Run {
 public:
  /// The elements of each vector before `first_element` are passed over.
  void unpack(const PackedBand& band, size_t vector_row, size_t first_element, size_t first_column,
              size_t columns) {
    centroids_ = band.centroids + first_element * sizeof(T);
    if constexpr (HasResidual) residuals_ = band.residuals + first_element * sizeof(T);
    const uint32_t* row = band.words + vector_row * band.row_words;
    const size_t field_bits = band.field_bits;
    const auto main_bits = static_cast<uint32_t>(band.main_bits);
    const auto entry_bytes = static_cast<uint32_t>(band.vector_len * sizeof(T));
    for (size_t column = 0, bit = first_column / kStreams * field_bits; column < columns;
         column += kStreams, bit += field_bits) {
      const uint32_t* line = row + bit / 32 * kStreams;
      const auto shift = static_cast<uint32_t>(bit % 32);
      __builtin_prefetch(line + kRunColumns, 0, 0);
      unroll<kStreams / kLanes>([&](auto v) {
        const U32 low = load_bits<U32>(line + v * kLanes) >> shift;
        const U32 high = load_bits<U32>(line + kStreams + v * kLanes) << 1 << (31 - shift);
        const U32 fields = (low | high) & low_bits(field_bits);
        if constexpr (HasResidual) {
          store_bits(main_ + column + v * kLanes, (fields & low_bits(main_bits)) * entry_bytes);
          store_bits(residual_ + column + v * kLanes, (fields >> main_bits) * entry_bytes);
        } else {
          store_bits(main_ + column + v * kLanes, fields * entry_bytes);
        }
      });
    }
  }

  /// `kLanes` elements of a column's vector. Lanes past its end belong to other entries.
  F32 weights(size_t column, size_t element) const {
    const F32 centroid = load(reinterpret_cast<const T*>(centroids_ + main_[column]) + element);
    if constexpr (HasResidual) {
      return centroid + load(reinterpret_cast<const T*>(residuals_ + residual_[column]) + element);
    } else {
      return centroid;
    }
  }

 private:
  alignas(64) uint32_t main_[kRunColumns];
  uint32_t residual_[HasResidual ? kRunColumns : 1];
  const std::byte* centroids_;
  const std::byte* residuals_;
};

/// Calls `body` with the band's type of Run, as a `std::type_identity`.
template <class Body>
void with_run_type(const PackedBand& band, const Body& body) {
  with_element_type(band.dtype, band.centroids, [&]<class T>(const T* /*centroids*/) {
    if (band.residuals != nullptr) return body(std::type_identity<Run<T, true>>{});
    return body(std::type_identity<Run<T, false>>{});
  });
}

/// How many rows from `row` on, up to `limit`, lie in one vector.
size_t rows_in_vector(const PackedBand& band, size_t row, size_t limit) {
  return std::min(limit, band.vector_len - row % band.vector_len);
}

constexpr size_t kChains = 4;  // enough independent sums to hide the latency of a multiply-add

template <size_t Tokens, size_t Vectors, class Run>
[[gnu::always_inline]] inline void add_run(const Run& run, ConstFloats x, F32 (*totals)[kChains][Vectors]) {
  F32 sums[Tokens][kChains][Vectors];
  std::memcpy(sums, totals, sizeof sums);
  for (size_t column = 0; column < x.columns; column += kChains) {
    unroll<kChains * Vectors>([&](auto i) {
      constexpr size_t kChain = i / Vectors;
      const F32 weights = run.weights(column + kChain, i % Vectors * kLanes);
      unroll<Tokens>([&](auto token) {
        F32& sum = sums[token][kChain][i % Vectors];
        sum = mul_add(splat(x.row(token)[column + kChain]), weights, sum);
      });
    });
  }
  std::memcpy(totals, sums, sizeof sums);
}

/// `y` lies within one vector row, and within `Vectors` registers.
template <class Run, size_t Vectors>
[[gnu::flatten, gnu::noinline]] void add_vector_row(const PackedBand& band, size_t row, ConstFloats x,
                                                    Floats y) {
  F32 sums[kStreamingTokens][kChains][Vectors];
  std::memset(sums, 0, x.rows * sizeof sums[0]);
  Run run;
  for (size_t first = 0; first < band.columns; first += kRunColumns) {
    const size_t columns = std::min(kRunColumns, band.columns - first);
    run.unpack(band, row / band.vector_len, row % band.vector_len, first, columns);
    for_each_tile<Vectors == 1 ? 3 : 1>(x.rows, [&](size_t token, auto tokens) {
      add_run<tokens, Vectors>(run, x.block(token, first, tokens, columns), sums + token);
    });
  }
  for (size_t token = 0; token < x.rows; ++token) {
    float totals[Vectors * kLanes];
    const auto& chains = sums[token];
    unroll<Vectors>([&](auto v) {
      store(totals + v * kLanes, (chains[0][v] + chains[1][v]) + (chains[2][v] + chains[3][v]));
    });
    for (size_t i = 0; i < y.columns; ++i) y.row(token)[i] += totals[i];
  }
}

void add_product(const PackedBand& band, size_t first_row, ConstFloats x, Floats y) {
  with_run_type(band, [&]<class Run>(std::type_identity<Run> /*type*/) {
    for (size_t done = 0, rows = 0; done < y.columns; done += rows) {
      rows = rows_in_vector(band, first_row + done, std::min(y.columns - done, 2 * kLanes));
      const auto add = rows > kLanes ? add_vector_row<Run, 2> : add_vector_row<Run, 1>;
      add(band, first_row + done, x, y.slice_columns(done, rows));
    }
  });
}

/// Stores go in ascending order, so whatever one writes past its own rows is overwritten by the next.
[[gnu::flatten]] void decode_columns(const PackedBand& band, size_t first_row, size_t first_column,
                                     Floats block) {
  with_run_type(band, [&]<class Run>(std::type_identity<Run> /*type*/) {
    Run run;
    for (size_t done = 0; done < block.columns; done += rows_in_vector(band, first_row + done, kLanes)) {
      const size_t row = first_row + done;
      run.unpack(band, row / band.vector_len, row % band.vector_len, first_column, block.rows);
      for (size_t column = 0; column < block.rows; ++column)
        store(block.data + column * block.stride + done, run.weights(column, 0));
    }
  });
}

}  // namespace

const CodebookKernels codebook_kernels = {add_product, decode_columns};

}  // namespace bitfold::BITFOLD_ISA
