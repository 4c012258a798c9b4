#include "backends/cuda/ferry.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace bitfold::cuda {
namespace {

constexpr size_t kLoadFloats = size_t{8} << 20;
constexpr size_t kTaskFloats = size_t{32} << 10;

bool is_small(ConstFloats matrix) { return matrix.rows * matrix.columns < 8 * kTaskFloats; }

}  // namespace

void Ferry::to_device(ConstFloats from, Floats to) {
  if (is_small(from)) return gpu_.copy<float>(from, to);
  for_each_load(from.rows, from.columns, [&](size_t first, Floats load) {
    gpu_.finish();  // the last load may still be leaving
    for_each_row(load, [&](size_t row) { std::ranges::copy(from.row(first + row), load.row(row).begin()); });
    gpu_.copy<float>(load, to.slice_rows(first, load.rows));
  });
}

void Ferry::to_host(ConstFloats from, Floats to) {
  if (!is_small(from))
    return fetch(from, [&](size_t row, std::span<const float> values) {
      std::ranges::copy(values, to.row(row).begin());
    });
  gpu_.copy<float>(from, to);
  gpu_.finish();
}

void Ferry::add_to_host(ConstFloats from, float factor, Floats to) {
  fetch(from, [&](size_t row, std::span<const float> values) {
    float* sums = to.row(row).data();
#pragma omp simd
    for (size_t i = 0; i < values.size(); ++i) sums[i] += factor * values[i];
  });
}

void Ferry::fetch(ConstFloats from, FunctionRef<void(size_t, std::span<const float>)> take) {
  for_each_load(from.rows, from.columns, [&](size_t first, Floats load) {
    gpu_.copy<float>(from.slice_rows(first, load.rows), load);
    gpu_.finish();
    for_each_row(load, [&](size_t row) { take(first + row, load.row(row)); });
  });
}

void Ferry::for_each_load(size_t rows, size_t columns, FunctionRef<void(size_t, Floats)> carry) {
  if (const size_t floats = std::max(kLoadFloats, columns); deck_.size() < floats)
    deck_ = gpu_.allocate_on_host(floats);
  const size_t load_rows = deck_.size() / columns;
  for (size_t first = 0; first < rows; first += load_rows)
    carry(first, {deck_.data(), std::min(load_rows, rows - first), columns});
}

void Ferry::for_each_row(ConstFloats load, FunctionRef<void(size_t)> work) const {
  const size_t task_rows = ceil_div(kTaskFloats, load.columns);
  gpu_.host().for_each(ceil_div(load.rows, task_rows), [&](size_t task) {
    for (size_t row = task * task_rows; row < std::min(load.rows, (task + 1) * task_rows); ++row) work(row);
  });
}

}  // namespace bitfold::cuda
