#include "quantize/sensitivity.h"

#include <algorithm>
#include <list>

#include "model/describe.h"
#include "model/embedding.h"
#include "quantize/block_grid.h"
#include "quantize/calibrate.h"
#include "quantize/patched_weights.h"
#include "quantize/sequential.h"
#include "quantize/streams.h"
#include "weights/decode.h"

namespace bitfold {
namespace {

constexpr size_t kHessianTokens = 6144;
constexpr size_t kProbeTokens = 1536;
constexpr size_t kProbeWindowTokens = 192;
/// Beside the first layer and the last, which are unlike the rest.
constexpr size_t kInnerBands = 5;

BlockCoding probe_coding(size_t columns) {
  const size_t group = columns % 32 == 0 ? 32 : columns;
  return {.layout = {.levels = kConsecutiveLevels<4>,
                     .group_columns = group,
                     .block_columns = group,
                     .scale_type = DType::F32}};
}

/// The sum over tokens of the squared error, relative to each token's state.
double disturbance(const Streams& disturbed, const Streams& reference, size_t hidden) {
  double total = 1e-20;
  for (size_t window = 0; window < reference.size(); ++window) {
    for (size_t token = 0; token < reference[window].rows(); ++token) {
      const std::span<const float> expected = reference[window].row(token).first(hidden);
      const std::span<const float> actual = disturbed[window].row(token);
      float error = 0;
      float size = 1e-20F;
#pragma omp simd reduction(+ : error, size)
      for (size_t i = 0; i < expected.size(); ++i) {
        error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
        size += expected[i] * expected[i];
      }
      total += error / size;
    }
  }
  return total;
}

using Unit = std::vector<std::string>;

/// The modules that are disturbed together: each by itself, but all experts' of one kind as one.
std::vector<Unit> units_of(const SublayerSpec& sublayer) {
  std::vector<Unit> units;
  const auto add = [&](const LinearSpec& linear, size_t& next) {
    for (const LinearSpec::Part& part : linear.parts) {
      units.resize(std::max(units.size(), ++next));
      units[next - 1].push_back(part.module);
    }
  };
  size_t count = 0;
  if (sublayer.dense) add(sublayer.dense->input, count), add(sublayer.dense->output, count);
  if (!sublayer.mixture) return units;
  add(sublayer.mixture->router, count);
  for (const PathSpec& expert : sublayer.mixture->experts) {
    size_t next = count;
    add(expert.input, next);
    add(expert.output, next);
  }
  return units;
}

/// Rounds each row as it is read, since the layers' own embeddings may be half of the model.
Tensor rounded_on_demand(const CodedMatrix& table, const std::string& module, const Weights& weights) {
  const auto read_row = [table, &runtime = weights.runtime(), &model = weights.checkpoint()](
                            size_t row, std::span<float> values) {
    Matrix exact(1, values.size());
    decode_rows(table, row, exact);
    round_to_blocks(dense_matrix(as_tensor(std::move(exact), table.name, model)), probe_coding(values.size()),
                    {.rounded = {values.data(), 1, values.size()}}, runtime, {});
  };
  return derived_tensor({module + ".weight", DType::F32, {table.rows, table.columns()}},
                        weights.checkpoint().tensors().front(), {read_row, [] {}});
}

class Survey {
 public:
  Survey(const Weights& weights, std::span<const Window> text, const std::set<std::string>& modules,
         Reporter& reporter)
      : weights_(weights),
        spec_(describe_model(weights.checkpoint())),
        text_(text),
        modules_(modules),
        progress_(reporter, "measuring", spec_.layers.size() + 1) {
    const std::vector<Window> last_first(text.rbegin(), text.rend());  // which the Hessians have not seen
    probed_text_ = sample_of(last_first, kProbeTokens, kProbeWindowTokens);
    reference_ = embed(spec_, weights, probed_text_);
  }

  Sensitivities run() {
    std::set<std::string> pending = modules_;
    const bool has_embedding = pending.erase(embedding_) > 0;
    if (has_embedding && is_tied(weights_)) pending.insert(spec_.head.module);
    const std::optional<LayerEmbeddingsSpec>& own = spec_.layer_embeddings;
    const bool has_own_table = own && pending.erase(own->table) > 0;
    calibrate(weights_, sample_of(text_, kHessianTokens), Calibration::Hessian, pending, progress_,
              std::bind_front(&Survey::take, this));
    while (layer_ < spec_.layers.size()) finish_layer();
    if (has_embedding)
      probe_start(embedding_,
                  rounded(embedding_, weights_.table(embedding_, spec_.hidden), tied_ ? &*tied_ : nullptr));
    if (has_own_table)
      probe_start(own->table,
                  rounded_on_demand(weights_.table(own->table, own->columns()), own->table, weights_));
    return share_out();
  }

 private:
  /// The model with one set of modules rounded.
  struct Probe {
    Streams streams;
    std::vector<std::string> modules{};
    /// If the head is among them.
    const Weights* ending = nullptr;
  };
  enum class Set { Table, Kind, Band };
  using Key = std::tuple<Set, size_t, size_t>;

  Tensor rounded(const std::string& module, const CodedMatrix& matrix,
                 const InputStatistics* statistics) const {
    Matrix result(matrix.rows, matrix.columns());
    round_to_blocks(matrix, probe_coding(matrix.columns()),
                    {.statistics = statistics, .rounded = result, .tries_ranges = false}, weights_.runtime(),
                    {});
    return as_tensor(std::move(result), module, weights_.checkpoint());
  }

  /// For a module that comes before the layers.
  void probe_start(const std::string& module, const Tensor& weights) {
    PatchedWeights& patched = tables_.emplace_back(weights_);
    patched.patch(module, weights);
    Streams streams = embed(spec_, patched, probed_text_);
    for (const LayerSpec& layer : spec_.layers) {
      advance(spec_, layer, weights_, streams);
      release_pages(weights_);
    }
    probes_[{Set::Table, 0, tables_.size()}] = {std::move(streams), {module}, &patched};
    shares_[module] = 1;
  }

  void probe_head(const InputStatistics& statistics) {
    const std::string& module = spec_.head.module;
    const CodedMatrix table =
        weights_.table(weights_.has_module(module) ? module : spec_.embedding, spec_.hidden);
    tables_.emplace_back(weights_).patch(module, rounded(module, table, &statistics));
    probes_[{Set::Table, 1, 0}] = {copy_of(reference_), {module}, &tables_.back()};
    shares_[module] = 1;
  }

  /// Modules come in the model's order.
  void take(const std::string& module, const InputStatistics& statistics) {
    if (const auto& own = spec_.layer_embeddings; own && module == own->projection.parts.front().module)
      return probe_start(
          module,
          rounded(module, weights_.projection(own->projection.parts.front(), own->projection), &statistics));
    for (; layer_ < spec_.layers.size(); finish_layer()) {
      for (const SublayerSpec& sublayer : spec_.layers[layer_]) {
        for (const LinearSpec* linear : sublayer.linears()) {
          const auto part = std::ranges::find(linear->parts, module, &LinearSpec::Part::module);
          if (part == linear->parts.end()) continue;
          rounded_.emplace(module, rounded(module, weights_.projection(*part, *linear), &statistics));
          return;
        }
      }
    }
    if (is_tied(weights_)) tied_ = tied_statistics(statistics);
    if (modules_.contains(module) && module != embedding_) probe_head(statistics);
  }

  size_t band() const {
    const size_t last = spec_.layers.size() - 1;
    return layer_ == 0 ? 0 : layer_ == last ? kInnerBands + 1 : 1 + (layer_ - 1) * kInnerBands / (last - 1);
  }

  void finish_layer() {
    for (size_t index = 0; index < spec_.layers[layer_].size(); ++index) finish_sublayer(index);
    rounded_.clear();
    ++layer_;
    progress_.advance();
  }

  void finish_sublayer(size_t index) {
    const SublayerSpec& sublayer = spec_.layers[layer_][index];
    const auto pass = [&](std::span<const std::string> modules, Streams& streams) {
      PatchedWeights patched(weights_);
      for (const std::string& module : modules) {
        if (rounded_.contains(module)) patched.patch(module, rounded_.at(module));
      }
      advance(spec_, {sublayer}, patched, streams);
      progress_.advance(0);
    };
    const auto join = [&](const Key& key, const std::string& module) {
      if (!probes_.contains(key)) probes_[key].streams = copy_of(reference_);
      probes_[key].modules.push_back(module);
    };

    Streams next = copy_of(reference_);
    pass({}, next);
    // Sublayers of one place are alike if their bodies are.
    const size_t place = index * std::variant_size_v<decltype(PathSpec::body)> +
                         (sublayer.dense ? sublayer.dense->body.index() : 0);
    std::vector<Unit> units = units_of(sublayer);
    for (size_t kind = 0; kind < units.size(); ++kind) {
      Unit& unit = units[kind];
      std::erase_if(unit, [&](const std::string& module) { return !rounded_.contains(module); });
      if (unit.empty()) continue;
      Streams alone = copy_of(reference_);
      pass(unit, alone);
      const double share = disturbance(alone, next, spec_.hidden) / static_cast<double>(unit.size());
      for (const std::string& module : unit) {
        shares_[module] = share;
        join({Set::Kind, place, kind}, module);
        join({Set::Band, index, band()}, module);
      }
    }
    for (auto& [key, probe] : probes_) {
      if (std::get<Set>(key) != Set::Table) pass(probe.modules, probe.streams);
    }
    reference_ = std::move(next);
  }

  Sensitivities share_out() {
    std::vector<Ending> endings;
    endings.reserve(probes_.size());
    for (const auto& [key, probe] : probes_)
      endings.push_back({spec_, probe.ending != nullptr ? *probe.ending : weights_, probe.streams});
    const std::vector<TokenScore> totals = divergences({spec_, weights_, reference_}, endings);
    constexpr int kRounds = 20;
    for (int round = 0; round < kRounds; ++round) {
      auto total = totals.begin();
      for (const auto& [key, probe] : probes_) {
        double sum = 0;
        for (const std::string& module : probe.modules) sum += shares_.at(module);
        for (const std::string& module : probe.modules) shares_.at(module) *= std::max(total->kl, 1e-9) / sum;
        ++total;
      }
    }
    const double distortion = distortion_of(probe_coding(256));
    for (auto& [module, share] : shares_) share /= distortion;
    return shares_;
  }

  const Weights& weights_;
  ModelSpec spec_;
  std::string embedding_ = Embedding::stored_module(spec_, weights_.checkpoint());
  std::span<const Window> text_;
  const std::set<std::string>& modules_;
  Progress progress_;
  std::vector<Window> probed_text_;
  size_t layer_ = 0;
  /// All streams stand before that layer.
  Streams reference_;
  std::map<Key, Probe> probes_;
  /// That layer's modules.
  std::map<std::string, Tensor> rounded_;
  std::optional<InputStatistics> tied_;
  std::list<PatchedWeights> tables_;
  Sensitivities shares_;
};

}  // namespace

Sensitivities measure_sensitivities(const Weights& weights, std::span<const Window> text,
                                    const std::set<std::string>& modules, Reporter& reporter) {
  return Survey(weights, text, modules, reporter).run();
}

}  // namespace bitfold
