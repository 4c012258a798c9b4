#pragma once

#include "backends/cpu/kernels/compact_kernels.h"
#include "backends/runtime.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// Holds a term that `is_compact` at about the size that it is stored at.
class CompactCodes final : public HeldCodes {
 public:
  CompactCodes(const BlockTerm& term, size_t rows, size_t columns, Runtime& runtime);
  CompactCodes(const CompactCodes&) = delete;
  CompactCodes& operator=(const CompactCodes&) = delete;

  /// Rows of different panels may be packed at once.
  void pack_row(const BlockRow& row, size_t index);

  void expand(size_t panel, size_t first_run, size_t runs, uint8_t* target) const override {
    kernels_.expand(layout_, &panels_[(panel * runs_ + first_run) * layout_.run_bytes], runs, target);
  }

 private:
  using Words = std::array<uint32_t, Compaction::kRunLines>;

  uint16_t folded(uint32_t point) const { return static_cast<uint16_t>(point | point >> layout_.fold()); }
  void index_points(const Lattice& lattice);
  Words lattice_words(const uint8_t* codes) const;

  const CompactKernels& kernels_;
  size_t runs_;
  Compaction layout_;
  Buffer<uint8_t> panels_;
  Buffer<uint8_t> point_bytes_;
  /// Of each folded point. Matrices of one lattice share it.
  const uint16_t* indices_ = nullptr;
};

}  // namespace bitfold
