#include "model/device_stack.h"

#include "backends/cuda/host/device_backend.h"

namespace bitfold {
namespace {

std::span<const float> gains_of(const std::optional<RmsNorm>& norm) {
  return norm ? norm->gains() : std::span<const float>{};
}

}  // namespace

DeviceStack::DeviceStack(const DecoderConfig& config, std::span<const Block> blocks,
                         device::Backend& backend) {
  const auto gate = config.activation == Activation::Silu ? device::Gate::Silu : device::Gate::SquaredRelu;
  device::Architecture architecture{config.heads, config.kv_heads, config.head_dim, config.norm_epsilon,
                                    gate};
  for (const Block& block : blocks) {
    architecture.layers.push_back({.attention_gains = block.attention_norm_.gains(),
                                   .qkv = block.qkv_.get(),
                                   .query_gains = gains_of(block.attention_.query_norm_),
                                   .key_gains = gains_of(block.attention_.key_norm_),
                                   .window = config.windows[architecture.layers.size()],
                                   .attended_gains = gains_of(block.attention_sub_norm_),
                                   .output = block.output_.get(),
                                   .mlp_gains = block.mlp_norm_.gains(),
                                   .gate_up = block.gate_up_.get(),
                                   .gated_gains = gains_of(block.mlp_sub_norm_),
                                   .down = block.down_.get()});
  }
  stack_ = backend.stack(architecture);
}

void DeviceStack::apply(Floats hidden, const Batch& batch, size_t first_wanted) {
  std::vector<device::Run> runs;
  runs.reserve(batch.segments.size());
  for (const auto& [sequence, length] : batch.segments) {
    std::shared_ptr<device::Cache>& cache = sequence->device_cache();
    if (!cache) cache = stack_->new_cache();
    runs.push_back({cache.get(), sequence->length(), length});
  }
  stack_->apply(runs, batch.angles, hidden, first_wanted);
}

}  // namespace bitfold
