// Head norms, RoPE, the cache and attention itself.
#include <algorithm>

#include "backends/cpu/kernels/amx_kernels.h"
#include "backends/cpu/sublayers/body.h"
#include "backends/cpu/sublayers/norm.h"

namespace bitfold {
namespace {

// Enough queries to spread the cost of bringing a page into the L1 cache, and few enough to stay near it.
constexpr size_t kQueriesPerTask = 96;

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

DType cached_dtype(const BodyContext& context) {
  return context.cache_type == CacheType::Q8 ? DType::I8 : context.runtime.exact ? DType::F32 : DType::F16;
}

class Attention final : public SublayerBody {
 public:
  Attention(const AttentionSpec& spec, const BodyContext& context)
      : spec_(spec),
        group_(spec.heads / spec.kv_heads),
        query_stride_(spec.head_dim * (spec.is_gated ? 2 : 1)),
        has_own_pages_(!spec.borrows_at || !context.lenders.contains(*spec.borrows_at)),
        pages_(has_own_pages_ ? context.index : context.lenders.at(*spec.borrows_at)),
        layout_{cached_dtype(context), spec.head_dim},
        runtime_(context.runtime),
        query_norm_(optional_norm(spec.query_norm, context.weights, runtime_.isa)),
        key_norm_(optional_norm(spec.key_norm, context.weights, runtime_.isa)),
        value_norm_(optional_norm(spec.value_norm, context.weights, runtime_.isa)),
        sinks_(spec.sinks ? context.weights.array(*spec.sinks) : std::vector<float>{}) {}

  PastShape past() const override {
    return {.page_bytes = has_own_pages_ ? spec_.kv_heads * layout_.bytes() : 0, .window = spec_.window};
  }

  Floats apply(Floats qkv, size_t skipped, Batch& batch) const override {
    batch.scratch.reshape(qkv.rows, spec_.heads * spec_.head_dim);
    // Head by head, so that a thread mostly reads the cache lines that it wrote.
    const auto for_each_piece = [&](size_t first_token, const auto& stage) {
      const std::vector<Piece> pieces =
          cut_into_pieces(batch.runs, first_token, ceil_div(kQueriesPerTask, group_));
      runtime_.pool.for_each(spec_.kv_heads * pieces.size(), [&](size_t task) {
        (this->*stage)(qkv, batch, task / pieces.size(), pieces[task % pieces.size()]);
      });
    };
    if (has_own_pages_) for_each_piece(0, &Attention::remember);
    for_each_piece(skipped, &Attention::attend);
    return batch.scratch.view().slice_rows(skipped, qkv.rows - skipped);
  }

 private:
  HeadCache head_cache(const PagedCache& cache, size_t kv_head) const {
    return {layout_, cache.pages(pages_), kv_head * layout_.bytes()};
  }

  void rotate(std::span<float> head, const std::optional<Norm>& norm, const Batch& batch,
              size_t token) const {
    if (norm) norm->apply(head);
    if (!spec_.rope) return;
    const std::vector<float>& all = batch.angles[*spec_.rope];
    const size_t width = all.size() / batch.places.size();
    const float* angles = &all[token * width];
    vector_kernels(runtime_.isa).rotate_halves(head.first(width), angles, angles + width / 2);
  }

  /// Among rows that hold every head's key, and then every head's value.
  std::span<float> head_at(float* keys, size_t head) const {
    return {keys + head * spec_.head_dim, spec_.head_dim};
  }

  void remember(Floats qkv, Batch& batch, size_t kv_head, Piece piece) const {
    std::vector<float> unnormed_key(spec_.values_are_keys ? spec_.head_dim : 0);
    std::vector<float> spare;
    for (size_t token = piece.first; token < piece.first + piece.count; ++token) {
      const std::span<float> state = batch.states.row(token);
      float* keys =
          spec_.borrows_at ? &state[*spec_.borrows_at] : &qkv.row(token)[spec_.heads * query_stride_];
      const std::span<float> key = head_at(keys, kv_head);
      const std::span<float> value =
          spec_.values_are_keys ? unnormed_key : head_at(keys, spec_.kv_heads + kv_head);
      if (spec_.values_are_keys) std::ranges::copy(key, value.begin());
      if (!spec_.borrows_at) rotate(key, key_norm_, batch, token);
      if (value_norm_) value_norm_->apply(value);
      if (spec_.lends_at) {
        std::ranges::copy(key, head_at(&state[*spec_.lends_at], kv_head).begin());
        std::ranges::copy(value, head_at(&state[*spec_.lends_at], spec_.kv_heads + kv_head).begin());
      }
      const Batch::Place& place = batch.places[token];
      // A lent key has more readers.
      if (spec_.borrows_at) spare.assign(key.begin(), key.end());
      attention_kernels(runtime_.isa)
          .append(head_cache(*place.cache, kv_head), place.position,
                  spec_.borrows_at ? spare.data() : key.data(), value.data());
    }
  }

  void prepare_query(std::span<float> query, const Batch& batch, size_t token) const {
    rotate(query, query_norm_, batch, token);
    if (!spec_.temperature) return;
    const size_t periods = batch.places[token].position / spec_.temperature->period;
    const float factor = 1 + spec_.temperature->growth * std::log1p(static_cast<float>(periods));
    for (float& value : query) value *= factor;
  }

  void attend(Floats qkv, Batch& batch, size_t kv_head, Piece piece) const {
    const size_t dim = spec_.head_dim;
    const Floats queries =
        qkv.block(piece.first, kv_head * group_ * query_stride_, piece.count, group_ * query_stride_);
    const Floats outputs =
        batch.scratch.view().block(piece.first, kv_head * group_ * dim, piece.count, group_ * dim);
    const auto for_each_query = [&](const auto& work) {
      for (size_t row = 0; row < piece.count; ++row) {
        for (size_t head = 0; head < group_; ++head) work(row, head, &queries.row(row)[head * query_stride_]);
      }
    };
    for_each_query([&](size_t row, size_t /*head*/, float* query) {
      prepare_query({query, dim}, batch, piece.first + row);
    });

    const Batch::Place& place = batch.places[piece.first];
    const AttentionTask task{.cache = head_cache(*place.cache, kv_head),
                             .queries = queries,
                             .outputs = outputs,
                             .first_position = place.position,
                             .window = spec_.window,
                             .score_scale = spec_.score_scale,
                             .horizon = spec_.is_causal ? 0 : place.end - 1,
                             .sinks = spec_.sinks ? &sinks_[kv_head * group_] : nullptr};
    const AmxKernels* amx =
        piece.count > kStreamingTokens && !runtime_.exact ? amx_kernels(runtime_.isa) : nullptr;
    const size_t count = piece.count * group_;
    thread_local Buffer<float> buffer;
    const std::span<float> scratch =
        buffer.scratch(count * attention_scratch_per_query(layout_) +
                       (amx != nullptr ? amx_attention_scratch(layout_, count) : 0));
    (amx != nullptr ? amx->attend : attention_kernels(runtime_.isa).attend)(task, scratch.data());

    if (!spec_.is_gated) return;
    for_each_query([&](size_t row, size_t head, float* query) {
      const std::span<float> gates(query + dim, dim);
      float* output = &outputs.row(row)[head * dim];
      vector_kernels(runtime_.isa).activate(Activation::Sigmoid, gates, output);
      std::ranges::copy(gates, output);
    });
  }

  const AttentionSpec& spec_;
  size_t group_;  ///< query heads for each key head
  size_t query_stride_;
  /// A borrower reads its lender's, if that is in the same stack.
  bool has_own_pages_;
  size_t pages_;
  PageLayout layout_;
  Runtime& runtime_;
  std::optional<Norm> query_norm_;
  std::optional<Norm> key_norm_;
  std::optional<Norm> value_norm_;
  std::vector<float> sinks_;
};

}  // namespace

BodyPtr make_body(const AttentionSpec& spec, const BodyContext& context) {
  return std::make_unique<Attention>(spec, context);
}

}  // namespace bitfold
