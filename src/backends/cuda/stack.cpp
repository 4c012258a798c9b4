// A layer is four products and attention. Norms and the gate are part of a product's way in, and residual
// sums of its way out.
//
// Kernels read positions and pages from device memory, so a small step's launches depend only on its size.
// They are recorded once as a graph, and replayed.
#include "backends/cuda/stack.h"

#include <algorithm>
#include <limits>
#include <map>

#include "backends/cuda/attention_kernels.h"
#include "backends/cuda/product.h"

namespace bitfold::cuda {
namespace {

class PagedCache final : public device::Cache {
 public:
  /// Returns the table of pages, on the device.
  uint16_t* const* reserve(Gpu& gpu, size_t positions, size_t page_halves) {
    while (pages_.size() * kPagePositions < positions) {
      pages_.push_back(gpu.allocate<uint16_t>(page_halves));
    }
    if (table_.size() < pages_.size()) {
      std::vector<uint16_t*> addresses(pages_.size());
      std::ranges::transform(pages_, addresses.begin(), [](Buffer<uint16_t>& page) { return page.data(); });
      table_ = gpu.upload(addresses);
    }
    return table_.data();
  }

 private:
  std::vector<Buffer<uint16_t>> pages_;
  Buffer<uint16_t*> table_;
};

struct HeldLayer {
  HeldLayer(Gpu& gpu, const device::Layer& layer)
      : qkv(static_cast<const Product&>(*layer.qkv)),
        output(static_cast<const Product&>(*layer.output)),
        gate_up(static_cast<const Product&>(*layer.gate_up)),
        down(static_cast<const Product&>(*layer.down)),
        window(static_cast<int>(std::min<size_t>(layer.window, std::numeric_limits<int>::max()))),
        attention_gains(gpu.upload(layer.attention_gains)),
        query_gains(gpu.upload(layer.query_gains)),
        key_gains(gpu.upload(layer.key_gains)),
        attended_gains(gpu.upload(layer.attended_gains)),
        mlp_gains(gpu.upload(layer.mlp_gains)),
        gated_gains(gpu.upload(layer.gated_gains)) {}

  const Product &qkv, &output, &gate_up, &down;
  int window;
  Buffer<float> attention_gains, query_gains, key_gains, attended_gains, mlp_gains, gated_gains;
};

class GpuStack final : public device::Stack {
 public:
  GpuStack(Workspace& workspace, const device::Architecture& architecture)
      : workspace_(workspace),
        gpu_(workspace.gpu()),
        gate_(architecture.gate),
        shape_{.heads = static_cast<int>(architecture.heads),
               .kv_heads = static_cast<int>(architecture.kv_heads),
               .head_dim = static_cast<int>(architecture.head_dim),
               .padded_dim = architecture.head_dim <= kNarrowHead ? kNarrowHead : kWideHead,
               .epsilon = architecture.norm_epsilon} {
    if (architecture.head_dim > kWideHead) {
      gpu_.host().fail("the model's heads are " + std::to_string(architecture.head_dim) +
                           " wide, and the back end's at most " + std::to_string(kWideHead),
                       "use --device cpu");
    }
    layers_.reserve(architecture.layers.size());
    for (const device::Layer& layer : architecture.layers) layers_.emplace_back(gpu_, layer);
  }

  std::unique_ptr<device::Cache> new_cache() override { return std::make_unique<PagedCache>(); }

  void apply(std::span<const device::Run> runs, ConstFloats angles, Floats hidden,
             size_t first_wanted) override {
    if (hidden.rows == 0) return;
    const Attention step = upload_step(runs, angles);
    const Floats stream = matrix(hidden_, hidden.rows, hidden.columns);
    gpu_.copy<float>(hidden, stream);
    queue_step(step, stream);
    const size_t wanted = hidden.rows - first_wanted;
    gpu_.copy<float>(stream.slice_rows(first_wanted, wanted), hidden.slice_rows(first_wanted, wanted));
    gpu_.finish();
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

  Floats matrix(Buffer<float>& buffer, size_t rows, size_t columns) {
    return {workspace_.fit(buffer, rows * columns), rows, columns};
  }

  template <class T>
  const T* upload(std::span<const T> values, Buffer<T>& buffer) {
    gpu_.copy(values.data(), values.size(), workspace_.fit(buffer, values.size()));
    return buffer.data();
  }

  /// All of a step's attention that its layers share.
  Attention upload_step(std::span<const device::Run> runs, ConstFloats angles) {
    const int group = shape_.heads / shape_.kv_heads;
    std::vector<Slot> slots;
    std::vector<QueryTile> tiles;
    for (const auto& [cache, position, length] : runs) {
      uint16_t* const* pages =
          static_cast<PagedCache*>(cache)->reserve(gpu_, position + length, layers_.size() * layer_halves());
      int query = static_cast<int>(slots.size()) * group;
      for (size_t i = 0; i < length; ++i) slots.push_back({pages, static_cast<int>(position + i)});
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
    const Floats held_angles = matrix(angles_, angles.rows, angles.columns);
    gpu_.copy<float>(angles, held_angles);

    Attention step = shape_;
    step.tokens = static_cast<int>(slots.size());
    step.tile_count = static_cast<int>(tiles.size());
    step.splits = static_cast<int>(splits);
    step.slots = upload<Slot>(slots, slots_);
    step.tiles = upload<QueryTile>(tiles, tiles_);
    step.angles = held_angles.data;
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
    const auto source = [&](Floats values, const Buffer<float>& gains,
                            device::Gate gate = device::Gate::None) {
      return Source{values.data, values.stride, gate, gains.data(), shape_.epsilon};
    };
    for (const HeldLayer& layer : layers_) {
      const Floats qkv = matrix(qkv_, hidden.rows, layer.qkv.out_features());
      const Floats attended = matrix(attended_, hidden.rows, layer.output.in_features());
      const Floats gate_up = matrix(gate_up_, hidden.rows, layer.gate_up.out_features());
      attention.window = layer.window;
      attention.query_gains = layer.query_gains.data();
      attention.key_gains = layer.key_gains.data();
      attention.qkv = qkv.data;
      attention.attended = attended.data;

      layer.qkv.queue(source(hidden, layer.attention_gains), qkv, false);
      rotate_and_cache(gpu_, attention);
      attend(gpu_, attention);
      layer.output.queue(source(attended, layer.attended_gains), hidden, true);
      layer.gate_up.queue(source(hidden, layer.mlp_gains), gate_up, false);
      layer.down.queue(source(gate_up, layer.gated_gains, gate_), hidden, true);
      attention.layer_offset += layer_halves();
    }
  }

  Workspace& workspace_;
  Gpu& gpu_;
  device::Gate gate_;
  Attention shape_;
  std::vector<HeldLayer> layers_;
  std::map<std::pair<int, int>, Graph> graphs_;

  Buffer<Slot> slots_;
  Buffer<QueryTile> tiles_;
  Buffer<uint16_t> queries_, query_scales_;
  Buffer<float> angles_, hidden_, qkv_, partials_, attended_, gate_up_;
};

}  // namespace

std::unique_ptr<device::Stack> make_stack(Workspace& workspace, const device::Architecture& architecture) {
  return std::make_unique<GpuStack>(workspace, architecture);
}

}  // namespace bitfold::cuda
