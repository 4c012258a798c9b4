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
    tokens_ += x.rows;
    for (size_t token = 0; token < x.rows; ++token) {
      const std::span<const float> values = x.row(token);
#pragma omp simd
      for (size_t i = 0; i < values.size(); ++i) squares_[i] += double{values[i]} * values[i];
    }
    if (moments_) moments_->add(x);
  }

  void observe_outputs(const std::string& module, ConstFloats y) {
    std::vector<float>& peaks = peaks_.outputs[module];
    peaks.resize(peaks_.inputs.size());
    peaks.back() = std::max(peaks.back(), peak_of(y, runtime_));
  }

  /// Call it once: it gives the sums away.
  InputStatistics finish(const Checkpoint& model) {
    InputStatistics statistics{.tokens = tokens_, .peaks = std::move(peaks_)};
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
  std::vector<std::string> modules_;
  Runtime& runtime_;
  size_t tokens_ = 0;
  std::vector<double> squares_;
  std::optional<Moments> moments_;
  Peaks peaks_;
};

/// Puts a probe on a Linear that holds any of the `pending` modules, and takes those off that list.
LinearPtr probed(const LinearSpec& spec, LinearPtr linear, Calibration kind, std::set<std::string>& pending,
                 std::list<Probe>& probes, Runtime& runtime) {
  std::vector<std::string> wanted;
  for (const LinearSpec::Part& part : spec.parts) {
    if (pending.erase(part.module) > 0) wanted.push_back(part.module);
  }
  if (wanted.empty()) return linear;
  const auto tap = [&probe = probes.emplace_back(wanted, spec.in_features, kind, runtime),
                    parts = spec.parts](ConstFloats x, ConstFloats y) {
    probe.observe(x);
    size_t first = 0;
    for (const LinearSpec::Part& part : parts) {
      probe.observe_outputs(part.module, y.slice_columns(first, part.out_features));
      first += part.out_features;
    }
  };
  return std::make_unique<TappedLinear>(std::move(linear), tap);
}

}  // namespace

void require_calibratable(const Weights& weights, const std::set<std::string>& modules) {
  const ModelSpec spec = describe_model(weights.checkpoint());
  std::set<std::string> unreached = modules;
  unreached.erase(HeadSpec::kModule);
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
  const ModelSpec spec = describe_model(weights.checkpoint());
  Streams streams = embed(spec, weights, text);
  std::list<Probe> probes;
  const PatchedWeights watched(weights, [&](const LinearSpec& linear_spec, LinearPtr linear) {
    return probed(linear_spec, std::move(linear), kind, modules, probes, weights.runtime());
  });
  const auto hand_over = [&] {
    release_pages(weights);
    for (; !probes.empty(); probes.pop_front()) {
      const InputStatistics statistics = probes.front().finish(weights.checkpoint());
      for (const std::string& module : probes.front().modules()) consume(module, statistics);
    }
  };

  for (size_t index = 0; index < spec.layers.size() && !modules.empty(); ++index) {
    SingleLayer layer(spec, spec.layers[index], watched);
    for (Matrix& stream : streams) {
      layer.apply(stream);
      progress.advance(0);
    }
    hand_over();
  }

  if (!modules.contains(HeadSpec::kModule)) return;
  const Norm final_norm(spec.final_norm, weights, weights.runtime().isa);
  Probe& probe =
      probes.emplace_back(std::vector<std::string>{HeadSpec::kModule}, spec.hidden, kind, weights.runtime());
  const LinearPtr head = load_head(spec, weights, Embedding(spec, weights));
  constexpr size_t kTokensOfLogits = 128;
  Matrix logits;
  for (Matrix& stream : streams) {
    for (size_t token = 0; token < stream.rows(); ++token) final_norm.apply(stream.row(token));
    probe.observe(stream);
    for (size_t first = 0; first < stream.rows(); first += kTokensOfLogits) {
      logits.reshape(std::min(kTokensOfLogits, stream.rows() - first), head->out_features());
      head->apply(stream.view().slice_rows(first, logits.rows()), logits);
      probe.observe_outputs(HeadSpec::kModule, logits);
    }
  }
  hand_over();
}

}  // namespace bitfold
