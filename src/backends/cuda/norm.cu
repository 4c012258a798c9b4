#include "backends/cuda/norm_kernels.h"
#include "backends/cuda/tokens.cuh"

namespace bitfold::cuda {
namespace {

constexpr int kThreads = 256;

/// A block for each token.
__global__ void __launch_bounds__(kThreads) norm_kernel(const __grid_constant__ Normalization task) {
  admit_next_kernel();
  await_earlier_kernels();
  const float* input = task.inputs + size_t{1} * block_index() * task.width;
  float* output = task.outputs + size_t{1} * block_index() * task.width;
  const auto width = static_cast<float>(task.width);

  Totals totals{};
  float mean = 0;
  if (task.biases != nullptr) {
    for (int i = thread_index(); i < task.width; i += kThreads) totals.offset += input[i];
    mean = totals_of_block(totals).offset / width;
    __syncthreads();
  }
  for (int i = thread_index(); i < task.width; i += kThreads)
    totals.squares += (input[i] - mean) * (input[i] - mean);
  const float factor = rsqrtf(totals_of_block(totals).squares / width + task.epsilon);

  for (int i = thread_index(); i < task.width; i += kThreads) {
    const float value =
        (input[i] - mean) * factor * task.weights[i] + (task.biases != nullptr ? task.biases[i] : 0);
    output[i] = task.adds ? output[i] + value : value;
  }
}

}  // namespace

void normalize(Gpu& gpu, const Normalization& normalization) {
  launch(gpu, norm_kernel, {static_cast<size_t>(normalization.tokens), 1, kThreads}, normalization);
}

}  // namespace bitfold::cuda
