// Dense weights are multiplied where the file is mapped, with no private copy. A few tokens take dot products
// along the stored rows; a batch first transposes each panel to float32, for the register tile.
#include "backends/cpu/kernels/float_kernels.h"

#include "backends/cpu/kernels/float_tile.h"
#include "backends/cpu/kernels/panel.h"
#include "backends/cpu/kernels/prefetch.h"

namespace bitfold::BITFOLD_ISA {
namespace {

constexpr size_t kPanelVectors = kPanelRows / kLanes;

template <size_t Rows, size_t Tokens, class T>
[[gnu::flatten]] void dot_rows(const T* weights, const float* bias, ConstFloats x, Floats y) {
  constexpr size_t kPerLine = kCacheLine / sizeof(T);
  F32 sums[Rows][Tokens]{};
  for_each_vector(x.columns, [&](size_t k, auto lanes) {
    // The next rows follow these in memory, and are fetched in one sweep.
    const T* ahead = weights + Rows * (x.columns + k);
    unroll<ceil_div(Rows * kLanes, kPerLine)>([&](auto line) { prefetch_stream(ahead + line * kPerLine); });
    unroll<Rows>([&](auto row) {
      const F32 values = load(weights + row * x.columns + k, lanes);
      unroll<Tokens>([&](auto token) {
        sums[row][token] = mul_add(values, load(x.data + token * x.stride + k, lanes), sums[row][token]);
      });
    });
  });
  unroll<Rows>([&](auto row) {
    unroll<Tokens>([&](auto token) { y.row(token)[row] = sum_of_lanes(sums[row][token]) + bias[row]; });
  });
}

template <class T>
void stream_rows(const T* weights, const float* bias, ConstFloats x, Floats y) {
  constexpr size_t kRows = 4;  // enough independent sums to hide the latency of a multiply-add
  for_each_tile<2>(x.rows, [&](size_t token, auto tokens) {
    const ConstFloats inputs = x.slice_rows(token, tokens);
    const Floats outputs = y.slice_rows(token, tokens);
    size_t row = 0;
    for (; row + kRows <= y.columns; row += kRows) {
      dot_rows<kRows, tokens>(weights + row * x.columns, bias + row, inputs,
                              outputs.slice_columns(row, kRows));
    }
    for (; row < y.columns; ++row) {
      dot_rows<1, tokens>(weights + row * x.columns, bias + row, inputs, outputs.slice_columns(row, 1));
    }
  });
}

/// Writes [panel][column][row of the panel]. Rows past the last repeat it; their results are never stored.
template <class T>
[[gnu::flatten]] void transpose_panels(const T* weights, size_t rows, size_t columns, float* panels) {
  for (size_t first = 0; first < round_up(rows, kPanelRows); first += kLanes) {
    float* target = panels + first / kPanelRows * kPanelRows * columns + first % kPanelRows;
    for_each_vector(columns, [&](size_t k, auto lanes) {
      F32 square[kLanes];
      unroll<kLanes>(
          [&](auto i) { square[i] = load(weights + std::min(first + i, rows - 1) * columns + k, lanes); });
      transpose(square);
      for (size_t i = 0; i < lanes; ++i) store(target + (k + i) * kPanelRows, square[i]);
    });
  }
}

template <size_t Tokens>
[[gnu::flatten]] void multiply_panel(const float* panel, ConstFloats x, float factor, ConstFloats addend,
                                     Floats y) {
  F32 sums[Tokens][kPanelVectors]{};
  accumulate_tile(sums, x.data, x.stride, panel, kPanelRows, x.columns);
  float results[Tokens][kPanelRows];
  unroll<Tokens>([&](auto token) {
    unroll<kPanelVectors>([&](auto v) { store(results[token] + v * kLanes, sums[token][v]); });
  });
  for (size_t token = 0; token < Tokens; ++token) {
    for_each_vector(y.columns, [&](size_t i, auto lanes) {
      store(&y.row(token)[i],
            mul_add(load(results[token] + i), splat(factor), load(&addend.row(token)[i], lanes)), lanes);
    });
  }
}

/// y = addend + factor * x Wᵀ. An addend with a stride of 0 is a bias.
void multiply_panels(const float* panels, ConstFloats x, float factor, ConstFloats addend, Floats y) {
  for_each_tile<tile_rows(kPanelVectors)>(x.rows, [&](size_t token, auto tokens) {
    for (size_t first = 0; first < y.columns; first += kPanelRows) {
      const size_t width = std::min(kPanelRows, y.columns - first);
      multiply_panel<tokens>(panels + first * x.columns, x.slice_rows(token, tokens), factor,
                             addend.block(token, first, tokens, width), y.block(token, first, tokens, width));
    }
  });
}

void multiply(const DenseRows& weights, const float* bias, ConstFloats x, Floats y, float* scratch) {
  with_element_type(weights.dtype, weights.data, [&](const auto* data) {
    if (x.rows <= kStreamingTokens) return stream_rows(data, bias, x, y);
    transpose_panels(data, weights.rows, weights.columns, scratch);
    multiply_panels(scratch, x, 1, {bias, y.rows, y.columns, 0}, y);
  });
}

void add_product(ConstFloats a, ConstFloats b, float factor, Floats c, float* scratch) {
  for (size_t k = 0; k < b.rows; ++k) {
    for_each_vector(b.columns, [&](size_t i, auto lanes) {
      store(scratch + (i / kPanelRows * b.rows + k) * kPanelRows + i % kPanelRows, load(&b.row(k)[i], lanes));
    });
  }
  multiply_panels(scratch, a, factor, c, c);
}

}  // namespace

const FloatKernels float_kernels = {multiply, add_product};

}  // namespace bitfold::BITFOLD_ISA
