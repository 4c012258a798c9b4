#include "quantize/reordering.h"

#include "backends/cpu/linear_algebra.h"
#include "weights/decode.h"

namespace bitfold {
namespace {

using Places = std::span<const uint32_t>;

void scatter(std::span<const float> values, Places places, float* target) {
  for (size_t i = 0; i < values.size(); ++i) target[places[i]] = values[i];
}

std::vector<float> scattered(std::span<const float> values, Places places) {
  std::vector<float> moved(values.size());
  scatter(values, places, moved.data());
  return moved;
}

Matrix scattered_both_ways(const Matrix& square, Places places, ThreadPool& pool) {
  Matrix moved(square.rows(), square.columns());
  for_each_row(square.rows(), pool,
               [&](size_t row) { scatter(square.row(row), places, moved.row(places[row]).data()); });
  return moved;
}

}  // namespace

std::vector<std::string> round_reordered(const CodedMatrix& weights, Places places, const BlockCoding& coding,
                                         const BlockRounding& rounding, Runtime& runtime,
                                         const BlockSink& sink) {
  const auto read_row = [&](size_t row, std::span<std::byte> elements) {
    Matrix own(1, places.size());
    decode_rows(weights, row, own);
    scatter(own.values(), places, reinterpret_cast<float*>(elements.data()));
  };
  const CodedMatrix moved{.name = weights.name,
                          .rows = weights.rows,
                          .input = {places.size()},
                          .terms = {{places.size(), FloatTerm{DType::F32, read_row}}}};
  InputStatistics statistics;
  if (const InputStatistics* own = rounding.statistics) {
    statistics.tokens = own->tokens;
    statistics.mean_squares = scattered(own->mean_squares, places);
    statistics.hessian = scattered_both_ways(own->hessian, places, runtime.pool);
    statistics.held_out_hessian = scattered_both_ways(own->held_out_hessian, places, runtime.pool);
  }
  Matrix rounded(rounding.rounded.rows, rounding.rounded.columns);
  std::vector<std::string> notes = round_to_blocks(
      moved, coding,
      {rounding.statistics != nullptr ? &statistics : nullptr, scattered(rounding.costs, places), rounded},
      runtime, sink);
  for_each_row(rounded.rows(), runtime.pool, [&](size_t row) {
    for (size_t i = 0; i < places.size(); ++i) rounding.rounded.row(row)[i] = rounded.row(row)[places[i]];
  });
  return notes;
}

}  // namespace bitfold
