#include "quantize/calibrate.h"

#include <algorithm>
#include <cmath>
#include <list>

#include <fmt/core.h>

#include "backends/cpu/kernels/vector_kernels.h"
#include "backends/cpu/sublayers/norm.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "model/describe.h"
#include "model/head.h"
#include "model/single_layer.h"
#include "quantize/expert_samples.h"
#include "quantize/moments.h"
#include "quantize/patched_weights.h"
#include "quantize/streams.h"

namespace bitfold {
namespace {

float peak_of(ConstFloats values, const Runtime& runtime) {
  float peak = 0;
  for (size_t row = 0; row < values.rows; ++row) {
    peak = std::max(peak, vector_kernels(runtime.isa).magnitudes(values.row(row)).largest);
  }
  return peak;
}

/// Sums up one input, which several modules may share.
class Probe {
 public:
  Probe(std::vector<std::string> modules, size_t width, Calibration kind, Runtime& runtime)
      : modules_(std::move(modules)), runtime_(runtime), squares_(width) {
    if (kind == Calibration::Hessian) moments_.emplace(width, 0, runtime);
  }

  const std::vector<std::string>& modules() const { return modules_; }

  void observe(ConstFloats x) {
    peaks_.inputs.push_back(peak_of(x, runtime_));
    add(x);
  }

  void observe(Floats x, const ExpertSample& sample) {
    peaks_.inputs.push_back(peak_of(x, runtime_));
    is_borrowed_ = sample.is_seldom;
    sample.weigh(x, runtime_.pool);
    add(x);
  }

  void observe_outputs(const std::string& module, ConstFloats y) {
    std::vector<float>& peaks = peaks_.outputs[module];
    peaks.resize(peaks_.inputs.size());
    peaks.back() = std::max(peaks.back(), peak_of(y, runtime_));
  }

  void observe_outputs(const LinearSpec& spec, ConstFloats y) {
    size_t first = 0;
    for (const LinearSpec::Part& part : spec.parts) {
      observe_outputs(part.module, y.slice_columns(first, part.out_features));
      first += part.out_features;
    }
  }

  /// Call it once: it gives the sums away.
  InputStatistics finish(const Checkpoint& model) {
    InputStatistics statistics{.tokens = tokens_, .peaks = std::move(peaks_), .is_borrowed = is_borrowed_};
    for (const double sum : squares_) {
      statistics.mean_squares.push_back(static_cast<float>(sum / static_cast<double>(tokens_)));
    }
    if (!std::ranges::all_of(statistics.mean_squares, [](float value) { return std::isfinite(value); })) {
      throw Error(model.path().string(),
                  fmt::format("the inputs of {} are NaN or infinite, so some weights before it probably are",
                              modules_.front()),
                  "download or save the model again");
    }
    if (moments_) statistics.hessian = hessian_of(std::move(moments_->gram()), tokens_, runtime_.pool);
    return statistics;
  }

 private:
  void add(ConstFloats x) {
    tokens_ += x.rows;
    for (size_t token = 0; token < x.rows; ++token) {
      const std::span<const float> values = x.row(token);
#pragma omp simd
      for (size_t i = 0; i < values.size(); ++i) squares_[i] += double{values[i]} * values[i];
    }
    if (moments_) moments_->add(x);
  }

  std::vector<std::string> modules_;
  Runtime& runtime_;
  size_t tokens_ = 0;
  std::vector<double> squares_;
  std::optional<Moments> moments_;
  Peaks peaks_;
  bool is_borrowed_ = false;
};

using Consume = FunctionRef<void(const std::string&, const InputStatistics&)>;

class Calibrator {
 public:
  Calibrator(const Weights& weights, Calibration kind, std::set<std::string> modules, Progress& progress,
             Consume consume)
      : weights_(weights),
        runtime_(weights.runtime()),
        spec_(describe_model(weights.checkpoint())),
        kind_(kind),
        pending_(std::move(modules)),
        progress_(progress),
        consume_(consume) {}

  void run(std::span<const Window> text) {
    const PatchedWeights watched(weights_, std::bind_front(&Calibrator::probed, this));
    streams_ = embed(spec_, watched, text);
    hand_over();
    for (const LayerSpec& layer : spec_.layers) {
      for (const SublayerSpec& sublayer : layer) {
        if (sublayer.mixture) observe_experts(sublayer);
        if (pending_.empty()) return;
        pass({sublayer}, watched);
        hand_over();
      }
    }
    if (pending_.contains(spec_.head.module)) observe_head();
  }

 private:
  /// For those of its modules that are pending, and now no longer. Null if there are none.
  Probe* probe_for(const LinearSpec& spec) {
    std::vector<std::string> wanted;
    for (const LinearSpec::Part& part : spec.parts) {
      if (pending_.erase(part.module) > 0) wanted.push_back(part.module);
    }
    return wanted.empty() ? nullptr : &probes_.emplace_back(wanted, spec.in_features, kind_, runtime_);
  }

  LinearPtr probed(const LinearSpec& spec, LinearPtr linear) {
    Probe* probe = probe_for(spec);
    if (probe == nullptr) return linear;
    return std::make_unique<TappedLinear>(std::move(linear), [probe, spec](ConstFloats x, ConstFloats y) {
      probe->observe(x);
      probe->observe_outputs(spec, y);
    });
  }

  void pass(const LayerSpec& sublayers, const Weights& weights) {
    SingleLayer layer(spec_, sublayers, weights);
    for (Matrix& stream : streams_) {
      layer.apply(stream);
      progress_.advance(0);
    }
  }

  void hand_over() {
    release_pages(weights_);
    for (; !probes_.empty(); probes_.pop_front()) {
      const InputStatistics statistics = probes_.front().finish(weights_.checkpoint());
      for (const std::string& module : probes_.front().modules()) consume_(module, statistics);
    }
  }

  bool is_pending(const LinearSpec& spec) const {
    return std::ranges::any_of(spec.parts,
                               [&](const LinearSpec::Part& part) { return pending_.contains(part.module); });
  }

  /// One at a time, so that memory holds the statistics of just one.
  void observe_experts(const SublayerSpec& sublayer) {
    const std::vector<PathSpec>& experts = sublayer.mixture->experts;
    const auto is_wanted = [&](const PathSpec& path) {
      return is_pending(path.input) || is_pending(path.output);
    };
    if (std::ranges::none_of(experts, is_wanted)) return;
    Matrix x = joined(spec_, streams_);
    const std::vector<ExpertSample> samples = sample_experts(sublayer, weights_, x, runtime_);
    normed(optional_norm(sublayer.expert_norm(), weights_, runtime_.isa), x, x, runtime_.pool);
    for (size_t i = 0; i < experts.size(); ++i) {
      if (!is_wanted(experts[i])) continue;
      const ExpertSample& sample = std::span(samples).last(experts.size())[i];
      Matrix inputs = sample.gather(x, runtime_.pool);
      Matrix projected = observe_product(experts[i].input, inputs, sample);
      observe_product(experts[i].output, activated(experts[i], projected, weights_, runtime_), sample);
      hand_over();
    }
  }

  /// Uses `x` up.
  Matrix observe_product(const LinearSpec& spec, Floats x, const ExpertSample& sample) {
    const LinearPtr linear = weights_.linear(spec);
    Matrix y(x.rows, linear->out_features());
    linear->apply(x, y);
    if (Probe* probe = probe_for(spec)) {
      probe->observe(x, sample);
      probe->observe_outputs(spec, y);
    }
    return y;
  }

  void observe_head() {
    constexpr size_t kTokensOfLogits = 128;
    const std::string& module = spec_.head.module;
    const std::optional<Norm> final_norm = optional_norm(spec_.final_norm, weights_, runtime_.isa);
    Probe& probe = probes_.emplace_back(std::vector{module}, spec_.hidden, kind_, runtime_);
    const LinearPtr head = load_head(spec_, weights_, Embedding(spec_, weights_));
    Matrix storage;
    Matrix logits;
    for (const Matrix& stream : streams_) {
      const ConstFloats x = normed(final_norm, hidden_of(spec_, stream), storage, runtime_.pool);
      probe.observe(x);
      for (size_t first = 0; first < x.rows; first += kTokensOfLogits) {
        logits.reshape(std::min(kTokensOfLogits, x.rows - first), head->out_features());
        head->apply(x.slice_rows(first, logits.rows()), logits);
        probe.observe_outputs(module, logits);
      }
    }
    hand_over();
  }

  const Weights& weights_;
  Runtime& runtime_;
  ModelSpec spec_;
  Calibration kind_;
  std::set<std::string> pending_;
  Progress& progress_;
  Consume consume_;
  Streams streams_;
  std::list<Probe> probes_;
};

}  // namespace

void require_calibratable(const Weights& weights, const std::set<std::string>& modules) {
  const ModelSpec spec = describe_model(weights.checkpoint());
  std::set<std::string> unreached = modules;
  if (has_head(spec, weights)) unreached.erase(spec.head.module);
  if (spec.layer_embeddings) unreached.erase(spec.layer_embeddings->table);
  unreached.erase(Embedding::stored_module(spec, weights.checkpoint()));
  for (const LinearSpec* linear : spec.linears()) {
    for (const LinearSpec::Part& part : linear->parts) unreached.erase(part.module);
  }
  if (unreached.empty()) return;
  throw Error(weights.checkpoint().path().string(),
              "calibration text does not pass through " + abridged_list({unreached.begin(), unreached.end()}),
              "leave them dense with --exclude");
}

void calibrate(const Weights& weights, std::span<const Window> text, Calibration kind,
               std::set<std::string> modules, Progress& progress,
               FunctionRef<void(const std::string&, const InputStatistics&)> consume) {
  Calibrator(weights, kind, std::move(modules), progress, consume).run(text);
}

}  // namespace bitfold
