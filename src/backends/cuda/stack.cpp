// A sublayer is two products, with attention between them or not. An RMS norm and an activation are part of a
// product's way in, and the residual sum of its way out. Other norms have a kernel of their own.
//
// Kernels read positions and pages from device memory, so a small step's launches depend only on its size.
// They are recorded once as a graph, and replayed.
#include "backends/cuda/stack.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <map>
#include <utility>

#include "backends/cuda/attention_kernels.h"
#include "backends/cuda/norm_kernels.h"
#include "backends/cuda/product.h"
#include "base/arithmetic.h"

namespace bitfold::cuda {
namespace {

/// Each page holds a reference to its stack's tally, whose count of references then counts the pages.
using Tally = std::shared_ptr<const std::byte>;

class DevicePages final : public Cache {
 public:
  /// Gives `run` pages of its own to write to. Returns the table of all pages, on the device.
  uint16_t* const* reserve(Gpu& gpu, const Run& run, size_t page_halves, const Tally& tally) {
    const auto new_page = [&] {
      is_table_stale_ = true;
      return std::make_shared<Page>(Page{gpu.allocate<uint16_t>(page_halves), tally});
    };
    if (run.position % kPagePositions != 0 && pages_.back().use_count() > 1) {
      std::shared_ptr<Page> own = new_page();
      gpu.copy(std::as_const(pages_.back()->halves).data(), page_halves, own->halves.data());
      pages_.back() = std::move(own);
    }
    while (pages_.size() * kPagePositions < run.position + run.length) pages_.push_back(new_page());
    if (is_table_stale_) {
      std::vector<uint16_t*> addresses(pages_.size());
      std::ranges::transform(pages_, addresses.begin(), [](const auto& page) { return page->halves.data(); });
      table_ = gpu.upload(addresses);
      is_table_stale_ = false;
    }
    return table_.data();
  }

  std::unique_ptr<Cache> fork() const override {
    auto copy = std::make_unique<DevicePages>();
    copy->pages_ = pages_;
    return copy;
  }

  void rewind(size_t length) override { pages_.resize(ceil_div(length, kPagePositions)); }

 private:
  struct Page {
    Buffer<uint16_t> halves;
    Tally tally;
  };

  std::vector<std::shared_ptr<Page>> pages_;
  Buffer<uint16_t*> table_;
  bool is_table_stale_ = true;
};

/// It has no weights if the model has no such norm.
struct HeldNorm {
  HeldNorm(Gpu& gpu, const std::optional<NormSpec>& spec, const LayerWeights& source) {
    if (!spec) return;
    const NormWeights stored = source.norm(*spec);
    weights = gpu.upload(stored.weight);
    biases = gpu.upload(stored.bias);
    epsilon = spec->epsilon;
  }

  Buffer<float> weights, biases;
  float epsilon = 0;
};

struct HeldSublayer {
  HeldSublayer(Gpu& gpu, const SublayerSpec& spec, const LayerWeights& weights)
      : attention(spec.body<AttentionSpec>()),
        mlp(spec.body<MlpSpec>()),
        input(static_cast<const Product*>(weights.linear(spec.dense->input).release())),
        output(static_cast<const Product*>(weights.linear(spec.dense->output).release())),
        norm(gpu, spec.norm, weights),
        query_norm(gpu, attention != nullptr ? attention->query_norm : std::nullopt, weights),
        key_norm(gpu, attention != nullptr ? attention->key_norm : std::nullopt, weights),
        inner_norm(gpu, spec.dense->inner_norm, weights),
        output_norm(gpu, spec.output_norm, weights) {}

  /// One of the two is null.
  const AttentionSpec* attention;
  const MlpSpec* mlp;
  std::unique_ptr<const Product> input, output;
  HeldNorm norm, query_norm, key_norm, inner_norm, output_norm;
};

/// The heads of the model's attention sublayers, which share their scratch memory and their tiles.
Attention common_shape(const ModelSpec& model) {
  const AttentionSpec& first = *model.layers.front().front().body<AttentionSpec>();
  const auto [heads, kv_heads, dim] = std::array{first.heads, first.kv_heads, first.head_dim};
  return {.heads = static_cast<int>(heads),
          .kv_heads = static_cast<int>(kv_heads),
          .head_dim = static_cast<int>(dim),
          .padded_dim = std::max(kNarrowHead, static_cast<int>(std::bit_ceil(dim)))};
}

bool has_kernels(const AttentionSpec& spec, const AttentionSpec& first, std::span<const Rope> ropes) {
  const AttentionSpec plain{.heads = first.heads,
                            .kv_heads = first.kv_heads,
                            .head_dim = first.head_dim,
                            .score_scale = spec.score_scale,
                            .window = spec.window,
                            .rope = spec.rope,
                            .query_norm = spec.query_norm,
                            .key_norm = spec.key_norm};
  return spec == plain && spec.head_dim <= kWidestHead && spec.head_dim % 2 == 0 &&
         (!spec.rope || ropes[*spec.rope].width() == spec.head_dim);
}

bool has_kernels(const SublayerSpec& spec, const AttentionSpec& first, std::span<const Rope> ropes) {
  if (!spec.norm || !spec.dense || spec.mixture || spec.residual_norm || spec.residual_scale) return false;
  if (spec.dense->inner_norm && spec.dense->inner_norm->kind != NormKind::Rms) return false;
  if (const auto* attention = spec.body<AttentionSpec>()) return has_kernels(*attention, first, ropes);
  const auto* mlp = spec.body<MlpSpec>();
  return mlp != nullptr && mlp->activation <= Activation::TanhGelu;
}

class GpuStack final : public Stack {
 public:
  GpuStack(Workspace& workspace, const ModelSpec& model, const LayerWeights& weights)
      : workspace_(workspace),
        gpu_(workspace.gpu()),
        ropes_(model.ropes),
        shape_(common_shape(model)),
        angles_(ropes_.size()) {
    for (const LayerSpec& layer : model.layers) {
      for (const SublayerSpec& spec : layer) {
        if (sublayers_.emplace_back(gpu_, spec, weights).attention != nullptr) page_halves_ += layer_halves();
      }
    }
  }

  std::unique_ptr<Cache> new_cache() const override { return std::make_unique<DevicePages>(); }

  size_t cache_bytes(size_t tokens, size_t /*longest_run*/) const override {
    return ceil_div(tokens, kPagePositions) * page_halves_ * sizeof(uint16_t);
  }

  size_t cache_bytes_in_use() const override {
    return (tally_.use_count() - 1) * page_halves_ * sizeof(uint16_t);
  }

  void apply(std::span<const Run> runs, Floats hidden, size_t first_wanted) override {
    if (hidden.rows == 0) return;
    const Attention step = upload_step(runs);
    const Floats stream = workspace_.matrix(hidden_, hidden.rows, hidden.columns);
    workspace_.ferry.to_device(hidden, stream);
    queue_step(step, stream);
    const size_t wanted = hidden.rows - first_wanted;
    workspace_.ferry.to_host(stream.slice_rows(first_wanted, wanted),
                             hidden.slice_rows(first_wanted, wanted));
  }

 private:
  /// A step's first run sizes the scratch memory, and its second is recorded.
  struct Graph {
    size_t version = std::numeric_limits<size_t>::max();
    std::function<void()> replay;
  };

  size_t layer_halves() const {
    return size_t{kPagePositions} * shape_.kv_heads * position_halves(shape_.padded_dim);
  }

  template <class T>
  const T* upload(std::span<const T> values, Buffer<T>& buffer) {
    gpu_.copy(values.data(), values.size(), workspace_.fit(buffer, values.size()));
    return buffer.data();
  }

  /// All of a step's attention that its layers share.
  Attention upload_step(std::span<const Run> runs) {
    const int group = shape_.heads / shape_.kv_heads;
    std::vector<Slot> slots;
    std::vector<QueryTile> tiles;
    for (const Run& run : runs) {
      uint16_t* const* pages = static_cast<DevicePages*>(run.cache)->reserve(gpu_, run, page_halves_, tally_);
      int query = static_cast<int>(slots.size()) * group;
      for (size_t i = 0; i < run.length; ++i) slots.push_back({pages, static_cast<int>(run.position + i)});
      for (const int end = static_cast<int>(slots.size()) * group; query < end;
           query += QueryTile::kQueries) {
        tiles.push_back({query, std::min(QueryTile::kQueries, end - query)});
      }
    }

    constexpr size_t kWarpsPerProcessor = 4;
    const size_t splits =
        std::clamp<size_t>(kWarpsPerProcessor * gpu_.traits().processors / (tiles.size() * shape_.kv_heads),
                           1, Attention::kMaxSplits);
    const size_t queries = slots.size() * shape_.heads;
    for (size_t i = 0; i < ropes_.size(); ++i) upload<float>(angles_of(ropes_[i], runs), angles_[i]);

    Attention step = shape_;
    step.tokens = static_cast<int>(slots.size());
    step.tile_count = static_cast<int>(tiles.size());
    step.splits = static_cast<int>(splits);
    step.slots = upload<Slot>(slots, slots_);
    step.tiles = upload<QueryTile>(tiles, tiles_);
    step.queries = workspace_.fit(queries_, queries * shape_.padded_dim);
    step.query_scales = workspace_.fit(query_scales_, queries);
    step.partials = workspace_.fit(
        partials_, splits == 1 ? 0 : queries * splits * (shape_.padded_dim + Attention::kPartialExtra));
    return step;
  }

  void queue_step(const Attention& step, Floats hidden) {
    if (hidden.rows > Product::kMaxStreamedTokens) return queue_layers(step, hidden);
    Graph& graph = graphs_[{step.tokens, step.tile_count}];
    if (graph.version != workspace_.version()) {
      queue_layers(step, hidden);
      graph = {workspace_.version()};
      return;
    }
    if (!graph.replay) graph.replay = gpu_.record([&] { queue_layers(step, hidden); });
    graph.replay();
  }

  void queue_layers(Attention attention, Floats hidden) {
    for (const HeldSublayer& sublayer : sublayers_) {
      const Floats projected = workspace_.matrix(projected_, hidden.rows, sublayer.input->out_features());
      sublayer.input->queue(normed(hidden, sublayer.norm), projected, false);

      Source inner = sublayer.attention != nullptr ? queue_attention(sublayer, projected, attention)
                                                   : Source{projected.data, projected.stride,
                                                            sublayer.mlp->activation, sublayer.mlp->is_gated};
      inner.norm_weights = sublayer.inner_norm.weights.data();
      inner.epsilon = sublayer.inner_norm.epsilon;

      if (sublayer.output_norm.weights.data() == nullptr) {
        sublayer.output->queue(inner, hidden, true);
      } else {
        const Floats update = workspace_.matrix(normed_, hidden.rows, hidden.columns);
        sublayer.output->queue(inner, update, false);
        queue_norm(sublayer.output_norm, update, hidden, true);
      }
    }
  }

  Source normed(Floats hidden, const HeldNorm& norm) {
    if (norm.biases.data() == nullptr) {
      return {.values = hidden.data,
              .stride = hidden.stride,
              .norm_weights = norm.weights.data(),
              .epsilon = norm.epsilon};
    }
    const Floats outputs = workspace_.matrix(normed_, hidden.rows, hidden.columns);
    queue_norm(norm, hidden, outputs, false);
    return {outputs.data, outputs.stride};
  }

  void queue_norm(const HeldNorm& norm, ConstFloats inputs, Floats outputs, bool adds) {
    normalize(gpu_,
              {inputs.data, outputs.data, static_cast<int>(inputs.rows), static_cast<int>(inputs.columns),
               norm.weights.data(), norm.biases.data(), norm.epsilon, adds});
  }

  /// Moves `attention` on to the next layer's part of the pages.
  Source queue_attention(const HeldSublayer& sublayer, Floats qkv, Attention& attention) {
    const AttentionSpec& spec = *sublayer.attention;
    const Floats attended = workspace_.matrix(attended_, qkv.rows, sublayer.output->in_features());
    attention.window = static_cast<int>(std::min<size_t>(spec.window, std::numeric_limits<int>::max()));
    attention.score_scale = spec.score_scale;
    attention.query_weights = sublayer.query_norm.weights.data();
    attention.key_weights = sublayer.key_norm.weights.data();
    attention.epsilon = sublayer.query_norm.epsilon;
    attention.angles = spec.rope ? angles_[*spec.rope].data() : nullptr;
    attention.qkv = qkv.data;
    attention.attended = attended.data;
    rotate_and_cache(gpu_, attention);
    attend(gpu_, attention);
    attention.layer_offset += layer_halves();
    return {attended.data, attended.stride};
  }

  Workspace& workspace_;
  Gpu& gpu_;
  std::span<const Rope> ropes_;
  Attention shape_;
  std::vector<HeldSublayer> sublayers_;
  size_t page_halves_ = 0;
  Tally tally_ = std::make_shared<std::byte>();
  std::map<std::pair<int, int>, Graph> graphs_;

  Buffer<Slot> slots_;
  Buffer<QueryTile> tiles_;
  Buffer<uint16_t> queries_, query_scales_;
  std::vector<Buffer<float>> angles_;
  Buffer<float> hidden_, normed_, projected_, partials_, attended_;
};

}  // namespace

bool suits_gpu_stack(const ModelSpec& model) {
  const auto* first = model.layers.front().front().body<AttentionSpec>();
  return first != nullptr && std::ranges::all_of(model.layers, [&](const LayerSpec& layer) {
           return std::ranges::all_of(
               layer, [&](const SublayerSpec& spec) { return has_kernels(spec, *first, model.ropes); });
         });
}

std::unique_ptr<Stack> gpu_stack(Workspace& workspace, const ModelSpec& model, const LayerWeights& weights) {
  return std::make_unique<GpuStack>(workspace, model, weights);
}

}  // namespace bitfold::cuda
