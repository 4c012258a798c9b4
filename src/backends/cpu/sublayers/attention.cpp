// Head norms, RoPE, the cache and attention itself. The cache is 16-bit, or float32 on the exact path.
#include "backends/cpu/sublayers/attention.h"

#include <algorithm>

#include "backends/cpu/sublayers/norm.h"

namespace bitfold {
namespace {

// Enough queries to spread the cost of bringing a page into the L1 cache, and few enough to stay near it.
constexpr size_t kQueriesPerTask = 48;

/// Tokens of one sequence, by their place in the batch.
struct Piece {
  size_t first;
  size_t count;
};

std::vector<Piece> cut_into_pieces(std::span<const Run> runs, size_t first_token, size_t longest) {
  std::vector<Piece> pieces;
  size_t end = 0;
  for (const Run& run : runs) {
    const size_t start = std::max(end, first_token);
    end += run.length;
    for (size_t first = start; first < end; first += longest)
      pieces.push_back({first, std::min(longest, end - first)});
  }
  return pieces;
}

class Attention final : public SublayerBody {
 public:
  Attention(const AttentionSpec& spec, const BodyContext& context)
      : spec_(spec),
        group_(spec.heads / spec.kv_heads),
        index_(context.index),
        layout_{context.runtime.exact ? DType::F32 : DType::F16, spec.head_dim},
        runtime_(context.runtime),
        query_norm_(optional_norm(spec.query_norm, context.weights, runtime_.isa)),
        key_norm_(optional_norm(spec.key_norm, context.weights, runtime_.isa)) {}

  bool mixes_tokens() const override { return true; }

  Floats apply(Floats qkv, size_t skipped, Batch& batch) const override {
    for (const auto& [cache, position, length] : batch.runs) {
      static_cast<PagedCache*>(cache)->reserve(index_, position + length, spec_.kv_heads * layout_.bytes());
    }
    batch.scratch.reshape(qkv.rows, spec_.heads * spec_.head_dim);
    // Head by head, so that a thread mostly reads the cache lines that it wrote.
    const auto for_each_piece = [&](size_t first_token, const auto& stage) {
      const std::vector<Piece> pieces =
          cut_into_pieces(batch.runs, first_token, ceil_div(kQueriesPerTask, group_));
      runtime_.pool.for_each(spec_.kv_heads * pieces.size(), [&](size_t task) {
        (this->*stage)(qkv, batch, task / pieces.size(), pieces[task % pieces.size()]);
      });
    };
    for_each_piece(0, &Attention::rotate_and_cache);
    for_each_piece(skipped, &Attention::attend);
    return batch.scratch.view().slice_rows(skipped, qkv.rows - skipped);
  }

 private:
  HeadCache head_cache(const PagedCache& cache, size_t kv_head) const {
    return {layout_, cache.pages(index_), kv_head * layout_.bytes()};
  }

  void rotate_and_cache(Floats qkv, Batch& batch, size_t kv_head, Piece piece) const {
    const size_t dim = spec_.head_dim;
    for (size_t token = piece.first; token < piece.first + piece.count; ++token) {
      const auto head_at = [&](size_t index) { return qkv.row(token).subspan(index * dim, dim); };
      const auto rotate = [&](std::span<float> head, const std::optional<Norm>& norm) {
        if (norm) norm->apply(head);
        if (!spec_.rope) return;
        const float* angles = &batch.angles[*spec_.rope][token * dim];
        vector_kernels(runtime_.isa).rotate_halves(head, angles, angles + dim / 2);
      };
      for (size_t i = 0; i < group_; ++i) rotate(head_at(kv_head * group_ + i), query_norm_);
      const std::span<float> key = head_at(spec_.heads + kv_head);
      const std::span<float> value = head_at(spec_.heads + spec_.kv_heads + kv_head);
      rotate(key, key_norm_);
      const auto& [cache, position] = batch.places[token];
      attention_kernels(runtime_.isa).append(head_cache(*cache, kv_head), position, key.data(), value.data());
    }
  }

  void attend(Floats qkv, Batch& batch, size_t kv_head, Piece piece) const {
    const size_t width = group_ * spec_.head_dim;
    const auto part_of = [&](Floats rows) {
      return rows.block(piece.first, kv_head * width, piece.count, width);
    };
    const auto& [cache, position] = batch.places[piece.first];
    const AttentionTask task{head_cache(*cache, kv_head),
                             part_of(qkv),
                             part_of(batch.scratch),
                             position,
                             spec_.window,
                             spec_.score_scale};
    thread_local Buffer<float> scratch;
    attention_kernels(runtime_.isa)
        .attend(task, scratch.scratch(piece.count * group_ * attention_scratch_per_query(layout_)).data());
  }

  const AttentionSpec& spec_;
  size_t group_;  ///< query heads for each key head
  size_t index_;
  PageLayout layout_;
  Runtime& runtime_;
  std::optional<Norm> query_norm_;
  std::optional<Norm> key_norm_;
};

}  // namespace

std::unique_ptr<const SublayerBody> make_body(const AttentionSpec& spec, const BodyContext& context) {
  return std::make_unique<Attention>(spec, context);
}

}  // namespace bitfold
