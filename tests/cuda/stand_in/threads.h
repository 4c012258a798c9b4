// A GPU's threads, as fibers on one CPU thread.
//
// One block runs at a time, and each of its warps runs alone as far as the next barrier, so a missing barrier
// shows as a wrong result. A kernel that breaks CUDA's rules for barriers and warps ends the program.
#pragma once

#include <functional>

#include "backends/cuda/gpu.h"

namespace bitfold::cuda::stand_in {

struct Index {
  uint32_t x, y;
};

// NOLINTNEXTLINE(readability-identifier-naming): these names are CUDA's
inline Index threadIdx, blockIdx, blockDim, gridDim;

/// Runs `kernel` once for each thread, now or as part of the graph that is being recorded.
void queue(Gpu& gpu, const Launch& shape, const std::function<void()>& kernel);
void run(const Launch& shape, const std::function<void()>& kernel);

/// Ends the program, unless `holds`.
void require(bool holds, const char* rule);

// The rest is for kernels.

/// It starts out full of NaN.
std::byte* shared_memory();
void note_awaited();
void meet_block();
float exchange(float value, int lane_mask);

/// For a whole warp that waits for another. If none makes progress, the program ends.
void let_others_run();
void note_progress();
void require_whole_copy(const std::byte* address, int bytes);

struct Fragments {
  uint64_t rows[2];
  uint64_t column = 0;
  /// If not null, it has 128 columns in place of the lanes' eight.
  const std::byte* panel = nullptr;
};
void multiply(int* sums, const Fragments& fragments);
void multiply(float* sums, const Fragments& fragments);

}  // namespace bitfold::cuda::stand_in
