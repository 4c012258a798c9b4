// The two ends of a product: a block prepares a token, and a thread finishes an output.
//
// Preparing takes one pass in and one pass out, with a Hadamard transform between them if there is one. The
// norm and every other factor that the whole token shares wait for the pass out.
#pragma once

#include "backends/cuda/product_kernels.h"
#include "backends/cuda/warp.cuh"

namespace bitfold::cuda {

constexpr int kMaxLevels = 256;

/// To nearest, with ties to even. It saturates, and keeps NaN.
__device__ inline float round_to(const Grid& grid, float value) {
  value = value < grid.lowest ? grid.lowest : value > grid.highest ? grid.highest : value;
  const int exponent = max(static_cast<int>(__float_as_uint(value) >> 23 & 0xFF), 127 + grid.min_exponent);
  // Floats near this are one step of the grid apart, so the addition does the rounding.
  const float shift =
      __uint_as_float(static_cast<uint32_t>(exponent + 23 - grid.mantissa_bits) << 23 | 0x400000);
  return value + shift - shift;
}

__device__ inline float finish_output(const Outputs& outputs, const RowTerms& row, const TokenTerms& token,
                                      float sum) {
  const float value = sum * token.scale * row.scale + token.offset * row.offset + row.bias;
  return outputs.rounds ? round_to(outputs.grid, __fdividef(value, row.output_scale)) * row.output_scale
                        : value;
}

/// Working memory skips every ninth float, which keeps short strides out of each other's banks.
__host__ __device__ constexpr int work_index(int column) { return column + (column >> 3); }

struct alignas(16) Totals {
  float squares;  ///< before the norm's weights
  float weighted_squares;
  float offset;
  float peak;
};

__device__ inline Totals totals_of_lanes(const Totals& own) {
  return {sum_of_lanes(own.squares), sum_of_lanes(own.weighted_squares), sum_of_lanes(own.offset),
          max_of_lanes(own.peak)};
}

/// It is a barrier too. Two calls need another between them.
__device__ inline Totals totals_of_block(const Totals& own) {
  __shared__ Totals by_warp[kWarpLanes];
  const Totals of_warp = totals_of_lanes(own);
  if (lane_index() == 0) by_warp[warp_index()] = of_warp;
  __syncthreads();
  return totals_of_lanes(lane_index() < warp_count() ? by_warp[lane_index()] : Totals{});
}

template <class T>
struct alignas(16) Quad {
  T at[4];
};

/// Four values from `first` on, or `filler` if `values` is null. Those past `count` are zero.
__device__ inline Quad<float> load_quad(const float* values, int first, int count, float filler) {
  if (values == nullptr) return {{filler, filler, filler, filler}};
  if (first + 4 <= count && reinterpret_cast<uintptr_t>(values) % 16 == 0)
    return load<Quad<float>>(values + first);
  Quad<float> quad{};
#pragma unroll
  for (int i = 0; i < 4; ++i) quad.at[i] = first + i < count ? values[first + i] : 0;
  return quad;
}

__device__ inline void activate(Activation activation, Quad<float>& quad) {
  if (activation == Activation::Identity) return;
  const float linear = activation == Activation::Silu ? 1 : kGeluLinear;
  const float cubic = activation == Activation::Silu ? 0 : kGeluCubic;
#pragma unroll
  for (float& value : quad.at) {
    const float smooth = __fdividef(value, 1 + __expf(-value * (linear + cubic * value * value)));
    value = activation != Activation::SquaredRelu ? smooth : value < 0 ? 0 : value * value;
  }
}

/// For a token that `is_plain`. A thread keeps its own quads in `work`, and returns its own totals.
__device__ inline Totals read_plain_token(const Source& source, const Preparation& preparation, int token,
                                          float* work) {
  constexpr int kQuadsAtOnce = 4;
  const int features = preparation.features;
  const float* row = source.values + token * source.stride;
  const float* factors = source.is_gated ? row + features : source.norm_weights;
  const int stride = 4 * thread_count();
  Totals totals{};
#pragma unroll 1
  for (int first = 4 * thread_index(); first < features; first += kQuadsAtOnce * stride) {
    Quad<float> values[kQuadsAtOnce];
    Quad<float> others[kQuadsAtOnce];
#pragma unroll
    for (int i = 0; i < kQuadsAtOnce; ++i) {
      if (first + i * stride >= features) break;
      values[i] = load<Quad<float>>(row + first + i * stride);
      others[i] =
          factors != nullptr ? load<Quad<float>>(factors + first + i * stride) : Quad<float>{{1, 1, 1, 1}};
    }
#pragma unroll
    for (int i = 0; i < kQuadsAtOnce; ++i) {
      if (first + i * stride >= features) break;
      activate(source.activation, values[i]);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        float& value = values[i].at[j];
        totals.squares += value * value;
        value *= others[i].at[j];
        totals.weighted_squares += value * value;
        totals.peak = fmaxf(totals.peak, fabsf(value));
      }
      store(work + first + i * stride, values[i]);
    }
  }
  return totals;
}

__device__ inline Totals read_token(const Source& source, const Preparation& preparation, int token,
                                    float* work) {
  const int features = preparation.features;
  const float* row = source.values + token * source.stride;
  const float* second_half = source.is_gated ? row + features : nullptr;
  Totals totals{};
  for (int first = 4 * thread_index(); first < features; first += 4 * thread_count()) {
    Quad<float> values = load_quad(row, first, features, 0);
    const Quad<float> ups = load_quad(second_half, first, features, 1);
    const Quad<float> weights = load_quad(source.norm_weights, first, features, 1);
    const Quad<float> offsets = load_quad(preparation.offsets, first, features, 0);
    Quad<Route> routes = {{{first, 1}, {first + 1, 1}, {first + 2, 1}, {first + 3, 1}}};
    if (preparation.routes != nullptr) routes = load<Quad<Route>>(preparation.routes + first);
    activate(source.activation, values);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float value = values.at[i] * ups.at[i];
      totals.squares += value * value;
      value *= weights.at[i];
      totals.weighted_squares += value * value;
      totals.offset += value * offsets.at[i];
      value *= routes.at[i].factor;
      totals.peak = fmaxf(totals.peak, fabsf(value));
      if (routes.at[i].column >= 0) work[work_index(routes.at[i].column)] = value;
    }
  }
  return totals_of_block(totals);
}

/// The butterflies at `stride` and at its next `kStages - 1` doublings.
template <int kStages>
__device__ inline void butterflies(float* work, int columns, int stride) {
  constexpr int kValues = 1 << kStages;
  for (int set = thread_index(); set < columns / kValues; set += thread_count()) {
    const int first = (set & -stride) * kValues + (set & (stride - 1));
    float values[kValues];
#pragma unroll
    for (int i = 0; i < kValues; ++i) values[i] = work[work_index(first + i * stride)];
#pragma unroll
    for (int gap = 1; gap < kValues; gap *= 2) {
#pragma unroll
      for (int low = 0; low < kValues; ++low) {
        if ((low & gap) != 0) continue;
        const float sum = values[low] + values[low + gap];
        values[low + gap] = values[low] - values[low + gap];
        values[low] = sum;
      }
    }
#pragma unroll
    for (int i = 0; i < kValues; ++i) work[work_index(first + i * stride)] = values[i];
  }
  __syncthreads();
}

/// Not normalised.
__device__ inline void hadamard(float* work, int columns, int block) {
  int stride = 1;
  for (; 8 * stride <= block; stride *= 8) butterflies<3>(work, columns, stride);
  if (4 * stride == block) butterflies<2>(work, columns, stride);
  if (2 * stride == block) butterflies<1>(work, columns, stride);
}

__device__ inline float peak_of(const float* work, int columns) {
  Totals totals{};
  for (int i = thread_index(); i < columns; i += thread_count())
    totals.peak = fmaxf(totals.peak, fabsf(work[work_index(i)]));
  return totals_of_block(totals).peak;
}

/// The levels, and then their boundaries.
__device__ inline float* block_codebook() {
  __shared__ float codebook[2 * kMaxLevels];
  return codebook;
}

/// They are in place after the block's next barrier.
__device__ inline void stage_levels(const Preparation& preparation) {
  for (int i = thread_index(); i < 2 * preparation.levels - 1; i += thread_count())
    block_codebook()[i] = preparation.codebook[i];
}

__device__ inline void round_to_levels(int levels, Quad<float>& quad) {
  const float* boundaries = block_codebook() + levels;
  int indices[4] = {};
  for (int step = levels / 2; step > 0; step /= 2) {
#pragma unroll
    for (int i = 0; i < 4; ++i) indices[i] += quad.at[i] > boundaries[indices[i] + step - 1] ? step : 0;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) quad.at[i] = block_codebook()[indices[i]];
}

/// Where a token's `word` of four bytes goes.
__device__ inline std::byte* place_of(const Operands& operands, int token, uint32_t word) {
  const uint32_t lane_words = operands.type == OperandType::Halves ? 2 * kLaneQuads : kLaneQuads;
  const uint32_t first = word & ~(4 * lane_words - 1);
  const uint32_t quarter =
      (operands.type == OperandType::Halves ? word / (2 * kLaneQuads) : word / kLaneQuads) % 4;
  const uint32_t own = word & (lane_words - 1);
  if (operands.order == Order::Panels) {
    const uint32_t byte = 4 * (first + 4 * own + quarter);
    const int line = token % kPanelTokens;
    return operands.data + (token - line) * operands.stride +
           ((byte / kPanelLineBytes * kPanelTokens + line) * kPanelLineBytes +
            (byte % kPanelLineBytes ^ line % 8 * 16));
  }
  if (operands.order == Order::Lanes) word = first + own / 4 * 16 + 4 * quarter + own % 4;
  return operands.data + token * operands.stride + 4 * word;
}

__device__ inline void write_quad(const Operands& operands, int token, int column, const Quad<float>& quad) {
  if (operands.type == OperandType::Halves) {
    const auto [first, second, third, fourth] = quad.at;
    const uint2 halves = operands.order == Order::Natural
                             ? uint2{to_halves(first, second), to_halves(third, fourth)}
                             : uint2{to_halves(first, third), to_halves(second, fourth)};
    if (operands.order != Order::Panels) return store(place_of(operands, token, column / 2), halves);
    store(place_of(operands, token, column / 2), halves.x);
    return store(place_of(operands, token, column / 2 + 1), halves.y);
  }
  // Floats near 1.5 * 2^23 are whole numbers. The 128 carries into the high byte what a signed low one lacks.
  uint32_t words[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) words[i] = __float_as_uint(quad.at[i] + (0x1.8p23F + 128));
  const uint32_t first_pair = pick_bytes(words[0], words[1], 0x5140);
  const uint32_t second_pair = pick_bytes(words[2], words[3], 0x5140);
  std::byte* place = place_of(operands, token, column / 4);
  store(place, pick_bytes(first_pair, second_pair, 0x5410) ^ 0x80808080);
  if (operands.type == OperandType::Words)
    store(place + operands.stride / 2, pick_bytes(first_pair, second_pair, 0x7632));
}

/// Of the four columns from `column` on, the first one's place in the token. Lifted, they are a window.
__device__ inline int unlifted(int column, int group) {
  if (group == 0) return column;
  const int windows = group / 2 - 1;
  return column / 4 / windows * group + column / 4 % windows * 2;
}

/// The part of preparing that need not wait for the token.
__device__ inline void fetch_constants(const Source& source, const Preparation& preparation) {
  constexpr int kLineFloats = kCacheLineBytes / sizeof(float);
#pragma unroll 1
  for (int i = thread_index() * kLineFloats / 2; i < preparation.features;
       i += thread_count() * kLineFloats / 2) {
    if (source.norm_weights != nullptr) prefetch(source.norm_weights + i);
    if (preparation.offsets != nullptr) prefetch(preparation.offsets + i);
    if (preparation.routes != nullptr) prefetch(preparation.routes + i);
  }
}

/// The pass out, with the whole block's `totals`.
template <bool kIsPlain>
__device__ inline TokenTerms write_token(const Source& source, const Preparation& preparation,
                                         const Totals& totals, const float* work, const Operands& operands,
                                         int token) {
  using device::Rounding;
  const bool has_levels = !kIsPlain && preparation.rounding == Rounding::Direction;
  const float norm = source.norm_weights == nullptr
                         ? 1
                         : rsqrtf(totals.squares / static_cast<float>(preparation.features) + source.epsilon);
  // A value is divided by `step` and rounded to a level, which is then worth `unit` times itself.
  float factor = !kIsPlain && preparation.hadamard_block > 1
                     ? norm * rsqrtf(static_cast<float>(preparation.hadamard_block))
                     : norm;
  float step = preparation.scale;
  if (preparation.rounding == Rounding::ByPeak)
    step = fmaxf(totals.peak * factor, 1e-5F) / preparation.grid.highest;
  float unit = step;
  if (has_levels) {
    const float length = sqrtf(totals.weighted_squares) * norm;
    step = length + preparation.epsilon;
    unit *= length;
  }
  factor /= step;

  const float largest = preparation.rounding == Rounding::None ? totals.peak * factor
                        : has_levels                           ? preparation.largest_level
                                     : round_to(preparation.grid, totals.peak * factor);
  const float spread = preparation.gives_bytes                ? 1
                       : operands.type == OperandType::Halves ? exact_spread_for(largest)
                                                              : spread_for(largest);

#pragma unroll 2
  for (int column = 4 * thread_index(); column < operands.columns; column += 4 * thread_count()) {
    const int first = kIsPlain ? column : unlifted(column, operands.lifted_group);
    const auto is_inside = [&](int i) { return first + (kIsPlain ? 0 : i) < preparation.columns; };
    Quad<float> quad{};
    if (kIsPlain && is_inside(0)) quad = load<Quad<float>>(work + first);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!kIsPlain && is_inside(i)) quad.at[i] = work[work_index(first + i)];
      quad.at[i] *= factor;
    }
    if (has_levels) {
      round_to_levels(preparation.levels, quad);
    } else if (preparation.rounding != Rounding::None) {
#pragma unroll
      for (float& value : quad.at) value = round_to(preparation.grid, value);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) quad.at[i] = kIsPlain || is_inside(i) ? quad.at[i] * spread : 0;
    write_quad(operands, token, column, quad);
  }
  // Integers cannot hold a NaN or an infinity, so the scale carries it.
  return {unit / spread + 0 * totals.weighted_squares, totals.offset * norm};
}

/// Both passes, for any token. The whole block calls this.
__device__ inline TokenTerms prepare_token(const Source& source, const Preparation& preparation,
                                           const Operands& operands, int token, float* work) {
  Totals totals = read_token(source, preparation, token, work);
  if (preparation.hadamard_block > 1) {
    hadamard(work, preparation.columns, preparation.hadamard_block);
    if (preparation.rounding != device::Rounding::Direction) totals.peak = peak_of(work, preparation.columns);
  }
  return write_token<false>(source, preparation, totals, work, operands, token);
}

}  // namespace bitfold::cuda
