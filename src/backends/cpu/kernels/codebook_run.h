// From a band's packed fields to its vectors. For kernel sources only.
//
// Fields are unpacked to byte offsets first, which leaves few instructions between one load and the next.
#pragma once

#include "backends/cpu/kernels/codebook_kernels.h"
#include "backends/cpu/kernels/float_tile.h"
#include "weights/bit_fields.h"

namespace bitfold::BITFOLD_ISA {

inline F32 load_halves(const float* low, const float* high) {
  using Half [[gnu::vector_size(kVectorBytes / 2)]] = float;
  const auto in_order = [](size_t lane) { return lane; };
  return shuffle(load_bits<Half>(low), load_bits<Half>(high), in_order, std::make_index_sequence<kLanes>{});
}

/// Where a run's vectors lie in each codebook.
struct Offsets {
  alignas(kCacheLine) uint32_t main[kRunColumns];
  uint32_t residual[kRunColumns];
};

/// A run of one vector row's columns. If `IsSmall`, both of a column's offsets share its word of `main`.
template <class T, bool HasResidual, bool IsSmall>
class Run {
 public:
  static constexpr bool kIsSmall = IsSmall;

  Run(const PackedBand& band, size_t row, size_t first_column, Offsets& offsets)
      : words_(band.words + row / band.vector_len * band.row_words),
        bit_(first_column / kStreams * band.field_bits),
        main_bits_(static_cast<uint32_t>(band.main_bits)),
        field_bits_(static_cast<uint32_t>(band.field_bits)),
        entry_bytes_(static_cast<uint32_t>(band.vector_len * sizeof(T))),
        centroids_(band.centroids + row % band.vector_len * sizeof(T)),
        residuals_(HasResidual ? band.residuals + row % band.vector_len * sizeof(T) : nullptr),
        offsets_(offsets) {}

  size_t ready_columns() const { return ready_; }

  /// Readies `kStreams` more columns.
  void unpack_line() {
    const uint32_t* line = words_ + bit_ / 32 * kStreams;
    const auto shift = static_cast<uint32_t>(bit_ % 32);
    __builtin_prefetch(line + kRunColumns, 0, 0);
    unroll<kStreams / kLanes>([&](auto v) {
      const U32 low = load_bits<U32>(line + v * kLanes) >> shift;
      const U32 high = load_bits<U32>(line + kStreams + v * kLanes) << 1 << (31 - shift);
      store_offsets(low | high, ready_ + v * kLanes);
    });
    ready_ += kStreams;
    bit_ += field_bits_;
  }

  void unpack_to(size_t end) {
    while (ready_ < end) unpack_line();
  }

  /// `kLanes` elements of a column's vector, counted from the run's row. Lanes past its end belong to other
  /// entries.
  F32 weights(size_t column, size_t element) const {
    const auto [centroid, residual] = entries_of(column);
    return HasResidual ? load(centroid + element) + load(residual + element) : load(centroid + element);
  }

  /// Half as many elements of a column, and then of the column that is half a register on.
  F32 paired_weights(size_t column) const {
    const Entries low = entries_of(column);
    const Entries high = entries_of(column + kLanes / 2);
    const F32 centroids = load_halves(low.centroid, high.centroid);
    return HasResidual ? centroids + load_halves(low.residual, high.residual) : centroids;
  }

 private:
  struct Entries {
    const T* centroid;
    const T* residual;
  };

  /// `fields` may have other bits above them.
  void store_offsets(U32 fields, size_t column) {
    const U32 main = fields & low_bits(main_bits_);
    if constexpr (IsSmall && HasResidual) {
      const U32 residual = fields << (16 - main_bits_) & low_bits(field_bits_ - main_bits_) << 16;
      store_bits(offsets_.main + column, as<U16>(main | residual) * static_cast<uint16_t>(entry_bytes_));
    } else {
      store_bits(offsets_.main + column, main * entry_bytes_);
      if constexpr (HasResidual)
        store_bits(offsets_.residual + column,
                   ((fields & low_bits(field_bits_)) >> main_bits_) * entry_bytes_);
    }
  }

  Entries entries_of(size_t column) const {
    const auto at = [](const std::byte* codebook, uint32_t offset) {
      return reinterpret_cast<const T*>(codebook + offset);
    };
    uint32_t word = offsets_.main[column];
    if constexpr (!HasResidual) return {at(centroids_, word), nullptr};
    if constexpr (!IsSmall) return {at(centroids_, word), at(residuals_, offsets_.residual[column])};
    asm("" : "+r"(word));  // or GCC loads it twice
    return {at(centroids_, word & 0xFFFF), at(residuals_, word >> 16)};
  }

  const uint32_t* words_;
  size_t bit_;
  size_t ready_ = 0;
  uint32_t main_bits_;
  uint32_t field_bits_;
  uint32_t entry_bytes_;
  const std::byte* centroids_;
  const std::byte* residuals_;
  Offsets& offsets_;
};

/// Calls `body` with the band's type of Run, as a `std::type_identity`.
template <class Body>
void with_run_type(const PackedBand& band, const Body& body) {
  const auto with = [&]<class T>(const T* /*centroids*/, auto is_small) {
    if (band.residuals != nullptr) return body(std::type_identity<Run<T, true, is_small>>{});
    return body(std::type_identity<Run<T, false, is_small>>{});
  };
  if (band.is_small) return with(reinterpret_cast<const float*>(band.centroids), std::true_type{});
  with_element_type(band.dtype, band.centroids,
                    [&](const auto* centroids) { with(centroids, std::false_type{}); });
}

}  // namespace bitfold::BITFOLD_ISA
