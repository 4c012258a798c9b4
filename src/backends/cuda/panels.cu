// The product for a batch on sm_90, which decodes weights on their way from shared memory to the tensor
// cores.
//
// One block stays on each multiprocessor, and works through jobs: up to three warpgroups' rows, by one panel
// of tokens. One warp has the copy engine fill a ring of stages, each a chunk of those rows and tokens. While
// a warpgroup decodes, the others' products keep the tensor cores busy.
#include <algorithm>

#include "backends/cuda/codings.cuh"
#include "backends/cuda/tokens.cuh"

namespace bitfold::cuda {
namespace {

constexpr int kWarpgroups = 3;
constexpr int kWarpgroupTiles = kWarpgroupRows / kTileRows;
constexpr int kMultiplyingWarps = kWarpgroups * kWarpgroupTiles;
constexpr int kThreads = (kMultiplyingWarps + 1) * kWarpLanes;
constexpr int kMostStages = 6;
/// The swizzle repeats after eight lines.
constexpr int kPanelAlignment = 8 * kPanelLineBytes;
/// So many panels stay in the L2 cache while all the rows pass them.
constexpr int kBandPanels = 8;

struct PanelTask {
  Operands operands;
  Weights weights;
  Outputs outputs;
  int stages;
  int panels;
  /// The rows are cut into runs of `warpgroups`, of which the first `longer_runs` have one more.
  int runs;
  int warpgroups;
  int longer_runs;
};

struct Job {
  __device__ Job(const PanelTask& task, int index) {
    const int first_panel = index / (task.runs * kBandPanels) * kBandPanels;
    const int within = index % (task.runs * kBandPanels);
    const int width = min(kBandPanels, task.panels - first_panel);
    const int run = within / width;
    panel = first_panel + within % width;
    first_tile = kWarpgroupTiles * (run * task.warpgroups + min(run, task.longer_runs));
    tiles = kWarpgroupTiles * (task.warpgroups + (run < task.longer_runs ? 1 : 0));
  }

  int panel;
  int first_tile;
  int tiles;
};

/// One warp's place in the ring.
template <class Chunk, class Sum>
class Ring {
 public:
  static constexpr int kPanelBytes = kPanelTokens * kChunkColumns * (std::is_same_v<Sum, int> ? 1 : 2);
  static constexpr int kStageBytes = (kPanelBytes + kMultiplyingWarps * Chunk::kBytes + kPanelAlignment - 1) /
                                     kPanelAlignment * kPanelAlignment;

  __device__ Ring(int stages, Barrier* barriers)
      : first_(shared_memory() + (0 - reinterpret_cast<uintptr_t>(shared_memory())) % kPanelAlignment),
        barriers_(barriers),
        stages_(stages) {}

  __device__ std::byte* panel() const { return first_ + stage_ * kStageBytes; }
  __device__ std::byte* chunk(int tile) const { return panel() + kPanelBytes + tile * Chunk::kBytes; }
  __device__ Barrier& filled() const { return barriers_[2 * stage_]; }
  __device__ Barrier& emptied() const { return barriers_[2 * stage_ + 1]; }

  __device__ void await_filled() const { await_phase(filled(), lap_); }
  __device__ void await_emptied() const { await_phase(emptied(), lap_ ^ 1); }
  __device__ void advance() {
    if (++stage_ < stages_) return;
    stage_ = 0;
    lap_ ^= 1;
  }

 private:
  std::byte* first_;
  Barrier* barriers_;
  int stages_;
  int stage_ = 0;
  int lap_ = 0;
};

template <class Chunk, class Sum>
__device__ inline void fill(const PanelTask& task, const Job& job, Ring<Chunk, Sum>& ring) {
  constexpr int kPanelBytes = Ring<Chunk, Sum>::kPanelBytes;
  const size_t chunks = task.weights.columns / kChunkColumns;
  for (size_t chunk = 0; chunk < chunks; ++chunk, ring.advance()) {
    ring.await_emptied();
    if (lane_index() == 0) {
      arrive_expecting(ring.filled(), kPanelBytes + job.tiles * Chunk::kBytes);
      copy_in_background(task.operands.data + (job.panel * chunks + chunk) * kPanelBytes, kPanelBytes,
                         ring.panel(), ring.filled());
      const std::byte* codes = task.weights.codes + (job.first_tile * chunks + chunk) * Chunk::kBytes;
#pragma unroll 4
      for (int tile = 0; tile < job.tiles; ++tile)
        copy_in_background(codes + tile * chunks * Chunk::kBytes, Chunk::kBytes, ring.chunk(tile),
                           ring.filled());
    }
    __syncwarp();
  }
}

/// Two steps are decoded while the two before them are multiplied.
template <class Chunk, class Sum>
__device__ inline void add_chunk(const Weights& weights, const std::byte* codes, const std::byte* panel,
                                 Sum (&sums)[kPanelTokens / 2]) {
  constexpr bool kIsInteger = std::is_same_v<Sum, int>;
  constexpr int kSteps = kIsInteger ? kLaneQuads / 2 : kLaneQuads;
  Chunk chunk;
  chunk.template read<FromShared>(codes);
  const auto factors = chunk.factors();
  const auto fragment = [&](int half, int step) {
    if constexpr (kIsInteger)
      return uint2{chunk.bytes(weights, half, 2 * step), chunk.bytes(weights, half, 2 * step + 1)};
    return chunk.halves(weights, factors, half, step);
  };
#pragma unroll
  for (int first = 0; first < kSteps; first += 2) {
    uint2 fragments[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) fragments[i] = settled(fragment(i % 2, first + i / 2));
    begin_products();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int byte = 32 * (first + i);
      multiply_panel(
          sums, fragments[2 * i], fragments[2 * i + 1],
          panel + byte / kPanelLineBytes * kPanelTokens * kPanelLineBytes + byte % kPanelLineBytes);
    }
    end_products();
    if (first + 2 < kSteps) await_products<1>();
  }
  await_products<0>();
}

template <class Sum>
__device__ inline void write_sums(const PanelTask& task, int tile, int panel,
                                  const Sum (&sums)[kPanelTokens / 2]) {
  const int upper = tile * kTileRows + lane_index() / 4;
  const int last_row = task.weights.rows - 1;
  const RowTerms rows[] = {task.outputs.terms[min(upper, last_row)],
                           task.outputs.terms[min(upper + 8, last_row)]};
  const int first_token = panel * kPanelTokens + lane_index() % 4 * 2;
  constexpr int kLaneTokens = kPanelTokens / 4;
  const auto token_of = [&](int i) { return first_token + i / 2 * 8 + i % 2; };
  float scales[kLaneTokens];
#pragma unroll
  for (int i = 0; i < kLaneTokens; ++i) scales[i] = task.operands.terms[token_of(i)].scale;

  float* outputs = task.outputs.values + first_token * task.outputs.stride + upper;
#pragma unroll
  for (int i = 0; i < kLaneTokens; ++i) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int fragment = i / 2 * 4 + 2 * half + i % 2;
      const auto sum = static_cast<float>(sums[fragment]);
      write_if(token_of(i) < task.operands.tokens && upper + 8 * half <= last_row, task.outputs.adds,
               outputs + 8 * half, sum * scales[i] * rows[half].scale + rows[half].bias);
    }
    outputs += (i % 2 == 0 ? 1 : 7) * task.outputs.stride;
  }
}

template <class Chunk, class Sum>
__device__ inline void multiply(const PanelTask& task, const Job& job, int warp, Ring<Chunk, Sum>& ring) {
  const auto for_each_stage = [&](const auto& work) {
#pragma unroll 1
    for (int column = 0; column < task.weights.columns; column += kChunkColumns, ring.advance()) {
      ring.await_filled();
      work();
      __syncwarp();
      if (lane_index() == 0) arrive(ring.emptied());
    }
  };
  if (warp >= job.tiles) return for_each_stage([] {});
  Sum sums[kPanelTokens / 2] = {};
  settle(sums);
  for_each_stage([&] { add_chunk<Chunk>(task.weights, ring.chunk(warp), ring.panel(), sums); });
  settle(sums);
  write_sums(task, job.first_tile + warp, job.panel, sums);
}

template <class Chunk, class Sum>
__global__ void __launch_bounds__(kThreads, 1) panel_kernel(const __grid_constant__ PanelTask task) {
  if constexpr (kBuiltForWarpgroups) {
    __shared__ Barrier barriers[2 * kMostStages];
    if (thread_index() < 2 * kMostStages)
      start_barrier(barriers[thread_index()], thread_index() % 2 == 0 ? 1 : kMultiplyingWarps);
    __syncthreads();
    await_earlier_kernels();
    admit_next_kernel();

    Ring<Chunk, Sum> ring(task.stages, barriers);
    const int warp = uniform(warp_index());
    for (int index = block_index(); index < task.runs * task.panels; index += static_cast<int>(gridDim.x)) {
      if (warp == kMultiplyingWarps) {
        fill(task, Job(task, index), ring);
      } else {
        multiply(task, Job(task, index), warp, ring);
      }
    }
  }
}

template <class Chunk, class Sum>
void launch_panels(Gpu& gpu, const Multiplication& product) {
  constexpr size_t kStageBytes = Ring<Chunk, Sum>::kStageBytes;
  const size_t stages =
      std::min<size_t>((gpu.traits().shared_bytes - kPanelAlignment) / kStageBytes, kMostStages);
  const size_t panels = ceil_div(product.operands.tokens, kPanelTokens);
  const size_t warpgroups = ceil_div(product.weights.rows, kWarpgroupRows);
  // Shorter runs fill what the last wave of jobs would leave idle.
  const size_t slots = round_up(ceil_div(warpgroups, kWarpgroups) * panels, gpu.traits().processors);
  const size_t runs = std::min(warpgroups, slots / panels);
  launch(
      gpu, panel_kernel<Chunk, Sum>,
      {std::min(runs * panels, gpu.traits().processors), 1, kThreads, stages * kStageBytes + kPanelAlignment},
      {product.operands, product.weights, product.outputs, static_cast<int>(stages), static_cast<int>(panels),
       static_cast<int>(runs), static_cast<int>(warpgroups / runs), static_cast<int>(warpgroups % runs)});
}

}  // namespace

void multiply_panels(Gpu& gpu, const Multiplication& product) {
  with_chunk(product.weights.coding, [&]<class Chunk>(std::type_identity<Chunk>) {
    if constexpr (Chunk::kHasSignedTable) {
      if (product.operands.type == OperandType::Bytes) return launch_panels<Chunk, int>(gpu, product);
    }
    launch_panels<Chunk, float>(gpu, product);
  });
}

}  // namespace bitfold::cuda
