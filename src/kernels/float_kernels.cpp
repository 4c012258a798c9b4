// Dense weights are multiplied where the file is mapped, with no private copy. A few tokens take dot products
// along the stored rows; a batch first transposes each panel to float32, for the register tile.
#include "kernels/float_kernels.h"

#include "kernels/float_tile.h"
#include "kernels/panel.h"

namespace bitfold::BITFOLD_ISA {
namespace {

constexpr size_t kPanelVectors = kPanelRows / kLanes;

template <size_t Rows, size_t Tokens, class T>
[[gnu::flatten]] void dot_rows(const T* weights, const float* bias, ConstFloats x, Floats y) {
  F32 sums[Rows][Tokens]{};
  for_each_vector(x.columns, [&](size_t k, auto lanes) {
    unroll<Rows>([&](auto row) {
      const T* source = weights + row * x.columns + k;
      __builtin_prefetch(source + Rows * x.columns);
      const F32 values = load(source, lanes);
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
    for (; row < y.columns; ++row)
      dot_rows<1, tokens>(weights + row * x.columns, bias + row, inputs, outputs.slice_columns(row, 1));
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
[[gnu::flatten]] void multiply_panel(const float* panel, const float* bias, ConstFloats x, Floats y) {
  F32 sums[Tokens][kPanelVectors]{};
  accumulate_tile(sums, x.data, x.stride, panel, kPanelRows, x.columns);
  float results[Tokens][kPanelRows];
  unroll<Tokens>([&](auto token) {
    unroll<kPanelVectors>([&](auto v) { store(results[token] + v * kLanes, sums[token][v]); });
  });
  for (size_t token = 0; token < Tokens; ++token) {
    for_each_vector(y.columns, [&](size_t row, auto lanes) {
      store(&y.row(token)[row], load(results[token] + row) + load(bias + row, lanes), lanes);
    });
  }
}

void multiply(const DenseRows& weights, const float* bias, ConstFloats x, Floats y, float* scratch) {
  if (x.rows <= kStreamingTokens) {
    return with_element_type(weights.dtype, weights.data,
                             [&](const auto* data) { stream_rows(data, bias, x, y); });
  }
  with_element_type(weights.dtype, weights.data, [&](const auto* data) {
    transpose_panels(data, weights.rows, weights.columns, scratch);
  });
  for_each_tile<kAccumulators / kPanelVectors>(x.rows, [&](size_t token, auto tokens) {
    for (size_t row = 0; row < weights.rows; row += kPanelRows) {
      const Floats outputs =
          y.slice_rows(token, tokens).slice_columns(row, std::min(kPanelRows, weights.rows - row));
      multiply_panel<tokens>(scratch + row * weights.columns, bias + row, x.slice_rows(token, tokens),
                             outputs);
    }
  });
}

}  // namespace

const FloatKernels float_kernels = {multiply};

}  // namespace bitfold::BITFOLD_ISA
