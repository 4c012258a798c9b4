// The delta rule takes a chunk of tokens at a time. What each of them reads of the state before the chunk is
// one product, and what they all write is another. Only their small effects on one another are left in
// sequence. So the state is passed over twice a chunk, and not twice a token.
#include "backends/cpu/kernels/recurrent_kernels.h"

#include "backends/cpu/kernels/float_tile.h"

namespace bitfold::BITFOLD_ISA {
namespace {

constexpr size_t kChunk = DeltaTask::kChunk;
constexpr size_t kStrip = DeltaTask::kStrip;

void convolve(Floats x, ConstFloats taps, const float* biases, Floats history) {
  for (size_t token = 0; token < x.rows; ++token) {
    float* values = x.row(token).data();
    for_each_vector(x.columns, [&](size_t i, auto lanes) {
      F32 later = load(values + i, lanes);
      F32 sum = mul_add(later, load(&taps.row(history.rows)[i], lanes), load(biases + i, lanes));
      for (size_t tap = history.rows; tap-- > 0;) {
        const F32 earlier = load(&history.row(tap)[i], lanes);
        store(&history.row(tap)[i], later, lanes);
        sum = mul_add(earlier, load(&taps.row(tap)[i], lanes), sum);
        later = earlier;
      }
      store(values + i, sum, lanes);
    });
  }
}

void to_length(std::span<const float> x, float length, float* y) {
  constexpr float kEpsilon = 1e-6F;
  F32 squares{};
  for_each_vector(x.size(), [&](size_t i, auto lanes) {
    squares = mul_add(load(&x[i], lanes), load(&x[i], lanes), squares);
  });
  const float factor = length / __builtin_sqrtf(sum_of_lanes(squares) + kEpsilon);
  for_each_vector(x.size(), [&](size_t i, auto lanes) { store(y + i, load(&x[i], lanes) * factor, lanes); });
}

/// A row-major product with `Columns` outputs, which start as `start(row, column)`.
template <size_t Columns, class Start>
[[gnu::flatten]] void multiply(size_t rows, const float* a, size_t a_stride, const float* b, size_t depth,
                               const Start& start, float* c) {
  constexpr size_t kVectors = std::min<size_t>(Columns / kLanes, 2);
  for_each_tile<tile_rows(kVectors)>(rows, [&](size_t first, auto count) {
    for (size_t column = 0; column < Columns; column += kVectors * kLanes) {
      F32 sums[count][kVectors];
      unroll<count>([&](auto row) {
        unroll<kVectors>([&](auto v) { sums[row][v] = start(first + row, column + v * kLanes); });
      });
      accumulate_tile(sums, a + first * a_stride, a_stride, b + column, Columns, depth);
      unroll<count>([&](auto row) {
        unroll<kVectors>(
            [&](auto v) { store(c + (first + row) * Columns + column + v * kLanes, sums[row][v]); });
      });
    }
  });
}

F32 zero(size_t /*row*/, size_t /*column*/) { return F32{}; }

class Chunk {
 public:
  Chunk(const DeltaTask& task, size_t first, size_t count, float* scratch)
      : task_(task),
        first_(first),
        count_(count),
        dim_(task.keys.columns),
        readers_(scratch),
        keys_(scratch + 2 * kChunk * dim_) {
    gather();
    relate();
  }

  void run() {
    for (size_t column = 0; column < task_.values.columns; column += kStrip)
      run_strip(column, std::min(kStrip, task_.values.columns - column), task_.state + column * dim_);
  }

 private:
  void gather() {
    for (size_t t = 0; t < count_; ++t) {
      float* key = readers_ + 2 * t * dim_;
      to_length(task_.keys.row(first_ + t), 1, key);
      to_length(task_.queries.row(first_ + t), 1 / __builtin_sqrtf(static_cast<float>(dim_)), key + dim_);
      for (size_t i = 0; i < dim_; ++i) keys_[i * kChunk + t] = key[i];
    }
  }

  void relate() {
    // Anything less is lost in the sums, and would soon be a slow subnormal.
    const auto decayed = [](float share, float decay) { return share * decay < 1e-15F ? 0 : share * decay; };
    multiply<kChunk>(2 * count_, readers_, dim_, keys_, dim_, zero, couplings_[0]);
    float survival = 1;
    for (size_t t = 0; t < count_; ++t) {
      const float decay = task_.decays.row(first_ + t)[0];
      survivals_[t] = survival = decayed(survival, decay);
      for (size_t j = 0; j < t; ++j) {
        lasting_[j] = decayed(lasting_[j], decay);
        couplings_[2 * t][j] *= lasting_[j];
        couplings_[2 * t + 1][j] *= lasting_[j];
      }
      lasting_[t] = 1;
    }
  }

  void run_strip(size_t column, size_t width, float* state) {
    float read[2 * kChunk][kStrip];
    float writes[kChunk][kStrip];
    multiply<kStrip>(2 * count_, readers_, dim_, state, dim_, zero, read[0]);
    for (size_t t = 0; t < count_; ++t) {
      float values[kStrip]{};
      std::memcpy(values, &task_.values.row(first_ + t)[column], width * sizeof(float));
      const float strength = task_.strengths.row(first_ + t)[0];
      unroll<kStrip / kLanes>([&](auto v) {
        const size_t i = v * kLanes;
        F32 recalled = load(&read[2 * t][i]) * survivals_[t];
        F32 output = load(&read[2 * t + 1][i]) * survivals_[t];
        for (size_t j = 0; j < t; ++j) {
          recalled = mul_add(splat(couplings_[2 * t][j]), load(&writes[j][i]), recalled);
          output = mul_add(splat(couplings_[2 * t + 1][j]), load(&writes[j][i]), output);
        }
        const F32 write = (load(values + i) - recalled) * strength;
        store(&writes[t][i], write);
        store(values + i, mul_add(splat(couplings_[2 * t + 1][t]), write, output));
      });
      std::memcpy(&task_.outputs.row(first_ + t)[column], values, width * sizeof(float));
    }
    for (size_t t = 0; t < count_; ++t) {
      for (size_t i = 0; i < kStrip; i += kLanes) store(&writes[t][i], load(&writes[t][i]) * lasting_[t]);
    }
    const auto survivor = [state, share = survivals_[count_ - 1]](size_t row, size_t i) {
      return load(state + row * kStrip + i) * share;
    };
    multiply<kStrip>(dim_, keys_, kChunk, writes[0], count_, survivor, state);
  }

  const DeltaTask& task_;
  size_t first_;
  size_t count_;
  size_t dim_;
  /// Each token's key, and then its query.
  float* readers_;
  /// A column for each token.
  float* keys_;
  /// What each of those readers sees of each token's write.
  float couplings_[2 * kChunk][kChunk];
  /// How much is left of the first state at each token, and of each token's write at the last.
  float survivals_[kChunk];
  float lasting_[kChunk];
};

void delta_rule(const DeltaTask& task, float* scratch) {
  for (size_t first = 0; first < task.keys.rows; first += kChunk)
    Chunk(task, first, std::min(kChunk, task.keys.rows - first), scratch).run();
}

}  // namespace

const RecurrentKernels recurrent_kernels = {convolve, delta_rule};

}  // namespace bitfold::BITFOLD_ISA
