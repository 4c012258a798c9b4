// What every layout needs to get weights to the device.
#pragma once

#include <algorithm>
#include <cmath>

#include "backends/cuda/gpu.h"
#include "base/arithmetic.h"

namespace bitfold::cuda {

inline float peak_of(std::span<const float> values) {
  float peak = 0;
  for (const float value : values) peak = std::max(peak, std::abs(value));
  return peak;
}

/// A power of two. Values up to `peak`, divided by it, and sums of them, fit a half with ease.
inline float unit_for(float peak) { return std::ldexp(1.0F, std::max(std::ilogb(peak), -100) - 10); }

/// Has `rows` rows of `stride` bytes written, each into zeros, and hands them to `consume` in slabs.
inline void read_slabs(const device::Host& host, size_t rows, size_t stride,
                       FunctionRef<void(size_t row, std::byte* target)> write,
                       FunctionRef<void(size_t first, MatrixView<const std::byte> slab)> consume) {
  constexpr size_t kSlabBytes = size_t{16} << 20;
  constexpr size_t kTaskBytes = size_t{64} << 10;
  const size_t slab_rows = std::min(rows, ceil_div(kSlabBytes, stride));
  const size_t task_rows = ceil_div(kTaskBytes, stride);
  const auto slab = std::make_unique_for_overwrite<std::byte[]>(slab_rows * stride);
  for (size_t first = 0; first < rows; first += slab_rows) {
    const size_t count = std::min(slab_rows, rows - first);
    host.for_each(ceil_div(count, task_rows), [&](size_t task) {
      for (size_t row = task * task_rows; row < std::min(count, (task + 1) * task_rows); ++row) {
        std::fill_n(&slab[row * stride], stride, std::byte{});
        write(first + row, &slab[row * stride]);
      }
    });
    consume(first, {slab.get(), count, stride});
  }
}

inline void upload_rows(Gpu& gpu, size_t rows, size_t stride, std::byte* target,
                        FunctionRef<void(size_t row, std::byte* target)> write) {
  read_slabs(gpu.host(), rows, stride, write, [&](size_t first, MatrixView<const std::byte> slab) {
    gpu.copy(slab.data, slab.rows * stride, target + first * stride);
  });
}

/// The matrix that has a row of them all, and its number there.
inline std::pair<const device::Matrix&, size_t> find_row(std::span<const device::Matrix> matrices,
                                                         size_t row) {
  for (; row >= matrices.front().rows; matrices = matrices.subspan(1)) row -= matrices.front().rows;
  return {matrices.front(), row};
}

}  // namespace bitfold::cuda
