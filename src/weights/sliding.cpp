#include "weights/sliding.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "base/buffer.h"

namespace bitfold {
namespace {

size_t lane_of(std::byte lanes, size_t value) { return (std::to_integer<size_t>(lanes) >> (2 * value)) & 3; }

template <class Code>
uint32_t count_weights(ConstBytes codes) {
  const size_t count = Code::count(codes);
  uint32_t weights = 0;
#pragma omp simd reduction(+ : weights)
  for (size_t i = 0; i < count; ++i) weights += Code::at(codes.data(), i) != 0 ? 1 : 0;
  return weights;
}

/// Room for a row in whole groups. It lives until this thread's next call.
Bytes padded_scratch(Sparsity pattern, DType dtype, size_t row_bytes) {
  thread_local Buffer<std::byte> buffer;
  return buffer.scratch(round_up(row_bytes, pattern.group_size * dtype_size(dtype)));
}

ConstBytes padded(Sparsity pattern, DType dtype, ConstBytes row) {
  const Bytes whole = padded_scratch(pattern, dtype, row.size());
  if (whole.size() == row.size()) return row;
  std::fill(std::ranges::copy(row, whole.begin()).out, whole.end(), std::byte{});
  return whole;
}

/// A window takes what its predecessor left in the two columns that they share, then fills up from the next
/// two. Where the zeros lie is unpredictable, so masks stand in for branches.
template <class Code>
void slide_groups(Sparsity pattern, ConstBytes dense, std::byte* slid) {
  using Bits = typename Code::Bits;
  for (size_t column = 0, next = 0; column < Code::count(dense); column += 2) {
    std::array<Bits, 2> left = {Code::at(dense.data(), column), Code::at(dense.data(), column + 1)};
    for (size_t window = 0; window < pattern.windows(); ++window, next += kWindowSize) {
      column += 2;
      size_t held = size_t{left[0] != 0} + size_t{left[1] != 0};
      for (size_t i = 0; i < 2; ++i) {
        const Bits code = Code::at(dense.data(), column + i);
        const auto taken = static_cast<Bits>(code & -int{held < kZeros});
        Code::put(slid, next + i, left[i]);
        Code::put(slid, next + 2 + i, taken);
        left[i] = static_cast<Bits>(code ^ taken);
        held += size_t{taken != 0};
      }
    }
  }
}

template <class Code>
void unslide_groups(Sparsity pattern, const std::byte* slid, Bytes dense) {
  using Bits = typename Code::Bits;
  for (size_t column = 0, next = 0; column < Code::count(dense); column += 2) {
    std::array<Bits, 2> shared{};
    for (size_t window = 0; window < pattern.windows(); ++window, next += kWindowSize, column += 2) {
      for (size_t i = 0; i < 2; ++i) {
        Code::put(dense.data(), column + i, static_cast<Bits>(shared[i] | Code::at(slid, next + i)));
        shared[i] = Code::at(slid, next + 2 + i);
      }
    }
    for (size_t i = 0; i < 2; ++i) Code::put(dense.data(), column + i, shared[i]);
  }
}

}  // namespace

size_t count_sparse_groups(Sparsity pattern, DType dtype, ConstBytes dense) {
  return with_code_bits(dtype, [pattern, whole = padded(pattern, dtype, dense)]<class Code>(Code) {
    size_t sparse = 0;
    for (size_t first = 0; first < Code::count(whole); first += pattern.group_size) {
      size_t zeros = 0;
      for (size_t i = first; i < first + pattern.group_size; i += 2) {
        zeros += size_t{Code::at(whole.data(), i) == 0} + size_t{Code::at(whole.data(), i + 1) == 0};
      }
      sparse += size_t{zeros >= kZeros};
    }
    return sparse;
  });
}

bool slide_row(Sparsity pattern, DType dtype, ConstBytes dense, Bytes slid) {
  std::ranges::fill(slid, std::byte{});
  return with_code_bits(dtype, [&]<class Code>(Code) {
    slide_groups<Code>(pattern, padded(pattern, dtype, dense), slid.data());
    return count_weights<Code>(slid) == count_weights<Code>(dense);
  });
}

bool unslide_row(Sparsity pattern, DType dtype, ConstBytes slid, Bytes dense) {
  return with_code_bits(dtype, [&]<class Code>(Code) {
    const Bytes whole = padded_scratch(pattern, dtype, dense.size());
    unslide_groups<Code>(pattern, slid.data(), whole);
    std::ranges::copy(whole.first(dense.size()), dense.begin());
    return count_weights<Code>(slid) == count_weights<Code>(dense);
  });
}

void read_slid_row(const TableTerm& term, size_t columns, size_t row, Bytes slid) {
  thread_local Buffer<uint8_t> buffer;
  const std::span<uint8_t> dense = buffer.scratch(columns);
  term.read_codes(row, dense);
  flip_top_bits(dense);
  // The term's reader has refused any row that would not fit.
  std::ignore = slide_row({term.sparse_group}, DType::I8, std::as_bytes(dense), slid);
}

void compress_row(DType dtype, ConstBytes slid, Bytes values, Bytes lanes) {
  with_code_bits(dtype, [=]<class Code>(Code) {
    for (size_t window = 0; window < lanes.size(); ++window) {
      // Going backwards, each weight pushes the one after it into second place.
      uint64_t pair = 0;
      size_t places = 0;
      for (size_t lane = kWindowSize; lane-- > 0;) {
        const uint64_t code = Code::at(slid.data(), window * kWindowSize + lane);
        const size_t present = code != 0 ? 1 : 0;
        pair = pair << (32 * present) | code;
        places = places << (2 * present) | lane * present;
      }
      Code::put(values.data(), 2 * window, static_cast<typename Code::Bits>(pair));
      Code::put(values.data(), 2 * window + 1, static_cast<typename Code::Bits>(pair >> 32));
      lanes[window] = static_cast<std::byte>(places);
    }
  });
}

bool expand_row(DType dtype, ConstBytes values, ConstBytes lanes, Bytes slid) {
  std::ranges::fill(slid, std::byte{});
  return with_code_bits(dtype, [=]<class Code>(Code) {
    for (size_t window = 0; window < lanes.size(); ++window) {
      // An absent value is a zero in lane 0, which must not overwrite a weight there.
      for (size_t value = 0; value < kZeros; ++value) {
        const size_t column = window * kWindowSize + lane_of(lanes[window], value);
        const auto code = Code::at(values.data(), 2 * window + value) | Code::at(slid.data(), column);
        Code::put(slid.data(), column, static_cast<typename Code::Bits>(code));
      }
    }
    return count_weights<Code>(slid) == count_weights<Code>(values);
  });
}

int32_t two_of_four_dot(std::span<const int8_t> values, ConstBytes lanes, std::span<const int8_t> lifted) {
  int32_t sum = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    sum += values[i] * lifted[i / 2 * kWindowSize + lane_of(lanes[i / 2], i % 2)];
  }
  return sum;
}

}  // namespace bitfold
