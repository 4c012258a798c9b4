#include "model/attention.h"

#include <algorithm>

namespace bitfold {
namespace {

// Enough queries to spread the cost of bringing a page into the L1 cache, and few enough to stay near it.
constexpr size_t kQueriesPerTask = 48;

struct Run {
  size_t first_token;
  size_t count;
};

/// Cuts the batch, from `first_token` on, into runs that stay within one sequence.
std::vector<Run> cut_into_runs(const Batch& batch, size_t first_token, size_t longest) {
  std::vector<Run> runs;
  size_t end = 0;
  for (const Segment& segment : batch.segments) {
    const size_t start = std::max(end, first_token);
    end += segment.length;
    for (size_t first = start; first < end; first += longest)
      runs.push_back({first, std::min(longest, end - first)});
  }
  return runs;
}

}  // namespace

Attention::Attention(const DecoderConfig& config, size_t layer, const std::string& module,
                     const Weights& weights)
    : config_(config), layer_(layer), runtime_(weights.runtime()) {
  if (!config.head_norms) return;
  query_norm_.emplace(weights, module + ".q_norm", config.head_dim, config.norm_epsilon);
  key_norm_.emplace(weights, module + ".k_norm", config.head_dim, config.norm_epsilon);
}

void Attention::apply(Batch& batch, size_t first_wanted) const {
  for (const auto& [sequence, length] : batch.segments) {
    sequence->reserve(layer_, sequence->length() + length);
  }
  // Head by head, so that a thread mostly reads the cache lines that it wrote.
  const auto for_each_run = [&](size_t first_token, const auto& stage) {
    const std::vector<Run> runs =
        cut_into_runs(batch, first_token, ceil_div(kQueriesPerTask, config_.heads / config_.kv_heads));
    runtime_.pool.for_each(config_.kv_heads * runs.size(), [&](size_t task) {
      const Run& run = runs[task % runs.size()];
      (this->*stage)(batch, task / runs.size(), run.first_token, run.count);
    });
  };
  for_each_run(0, &Attention::rotate_and_cache);
  for_each_run(first_wanted, &Attention::attend);
}

void Attention::rotate_and_cache(Batch& batch, size_t kv_head, size_t first_token, size_t count) const {
  const size_t dim = config_.head_dim;
  const size_t group = config_.heads / config_.kv_heads;
  for (size_t token = first_token; token < first_token + count; ++token) {
    const auto head_at = [&](size_t index) { return batch.qkv.row(token).subspan(index * dim, dim); };
    const auto rotate = [&](std::span<float> head, const std::optional<RmsNorm>& norm) {
      if (norm) norm->apply(head);
      const float* angles = batch.angles.row(token).data();
      vector_kernels(runtime_.isa).rotate_halves(head, angles, angles + dim / 2);
    };
    for (size_t i = 0; i < group; ++i) rotate(head_at(kv_head * group + i), query_norm_);
    const std::span<float> key = head_at(config_.heads + kv_head);
    const std::span<float> value = head_at(config_.heads + config_.kv_heads + kv_head);
    rotate(key, key_norm_);
    const auto& [sequence, position] = batch.slots[token];
    attention_kernels(runtime_.isa)
        .append(sequence->head(layer_, kv_head), position, key.data(), value.data());
  }
}

void Attention::attend(Batch& batch, size_t kv_head, size_t first_token, size_t count) const {
  const size_t group = config_.heads / config_.kv_heads;
  const size_t width = group * config_.head_dim;
  const auto part_of = [&](Matrix& matrix) {
    return matrix.view().slice_rows(first_token, count).slice_columns(kv_head * width, width);
  };
  const auto& [sequence, position] = batch.slots[first_token];
  const AttentionTask task{sequence->head(layer_, kv_head), part_of(batch.qkv), part_of(batch.attended),
                           position, config_.windows[layer_]};
  thread_local Buffer<float> scratch;
  attention_kernels(runtime_.isa)
      .attend(task, scratch.scratch(count * group * attention_scratch_per_query(task.cache.layout)).data());
}

}  // namespace bitfold
