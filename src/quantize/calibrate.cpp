#include "quantize/calibrate.h"

#include <algorithm>
#include <cmath>
#include <list>

#include <fmt/core.h>

#include "backends/cpu/kernels/vector_kernels.h"
#include "backends/cpu/linear_algebra.h"
#include "backends/cpu/sublayers/norm.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "model/describe.h"
#include "model/head.h"
#include "model/single_layer.h"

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
  Probe(std::vector<std::string> modules, size_t width, Calibration kind)
      : modules_(std::move(modules)), squares_(width) {
    if (kind == Calibration::Hessian) gram_ = Matrix(width, width);
  }

  const std::vector<std::string>& modules() const { return modules_; }

  void observe(ConstFloats x, Runtime& runtime) {
    peaks_.inputs.push_back(peak_of(x, runtime));
    tokens_ += x.rows;
    for (size_t token = 0; token < x.rows; ++token) {
      const std::span<const float> values = x.row(token);
#pragma omp simd
      for (size_t i = 0; i < values.size(); ++i) squares_[i] += double{values[i]} * values[i];
    }
    if (gram_.rows() > 0) add_gram(x, 1, gram_, runtime);
  }

  void observe_outputs(const std::string& module, ConstFloats y, Runtime& runtime) {
    std::vector<float>& peaks = peaks_.outputs[module];
    peaks.resize(peaks_.inputs.size());
    peaks.back() = std::max(peaks.back(), peak_of(y, runtime));
  }

  /// Call it once: it gives the sums away.
  InputStatistics finish(const Checkpoint& model) {
    InputStatistics statistics{.tokens = tokens_, .hessian = std::move(gram_), .peaks = std::move(peaks_)};
    for (const double sum : squares_) {
      statistics.mean_squares.push_back(static_cast<float>(sum / static_cast<double>(tokens_)));
    }
    if (!std::ranges::all_of(statistics.mean_squares, [](float value) { return std::isfinite(value); })) {
      throw Error(model.path().string(),
                  fmt::format("the inputs of {} are NaN or infinite, so some weights before it probably are",
                              modules_.front()),
                  "download or save the model again");
    }
    mirror_upper(statistics.hessian);
    for (float& value : statistics.hessian.values()) value /= static_cast<float>(tokens_);
    return statistics;
  }

 private:
  std::vector<std::string> modules_;
  size_t tokens_ = 0;
  std::vector<double> squares_;
  Matrix gram_;
  Peaks peaks_;
};

class ProbedLinear final : public Linear {
 public:
  ProbedLinear(LinearPtr inner, std::vector<LinearSpec::Part> parts, Probe& probe, Runtime& runtime)
      : Linear(inner->in_features(), inner->out_features()),
        inner_(std::move(inner)),
        parts_(std::move(parts)),
        probe_(probe),
        runtime_(runtime) {}

  void apply(ConstFloats x, Floats y) const override {
    probe_.observe(x, runtime_);
    inner_->apply(x, y);
    size_t first = 0;
    for (const LinearSpec::Part& part : parts_) {
      probe_.observe_outputs(part.module, y.slice_columns(first, part.out_features), runtime_);
      first += part.out_features;
    }
  }

 private:
  LinearPtr inner_;
  std::vector<LinearSpec::Part> parts_;
  Probe& probe_;
  Runtime& runtime_;
};

/// Puts a probe before each Linear that holds one of the `pending` modules, and takes those off that list.
class ProbedWeights final : public Weights {
 public:
  ProbedWeights(const Weights& inner, Calibration kind, std::set<std::string>& pending,
                std::list<Probe>& probes)
      : inner_(inner), kind_(kind), pending_(pending), probes_(probes) {}

  const Checkpoint& checkpoint() const override { return inner_.checkpoint(); }
  Runtime& runtime() const override { return inner_.runtime(); }
  bool has_module(const std::string& module) const override { return inner_.has_module(module); }
  CodedMatrix table(const std::string& module, size_t columns) const override {
    return inner_.table(module, columns);
  }

  LinearPtr linear(const LinearSpec& spec) const override {
    std::vector<std::string> wanted;
    for (const LinearSpec::Part& part : spec.parts) {
      if (pending_.erase(part.module) > 0) wanted.push_back(part.module);
    }
    if (wanted.empty()) return inner_.linear(spec);
    return std::make_unique<ProbedLinear>(inner_.linear(spec), spec.parts,
                                          probes_.emplace_back(wanted, spec.in_features, kind_), runtime());
  }

 private:
  const Weights& inner_;
  Calibration kind_;
  std::set<std::string>& pending_;
  std::list<Probe>& probes_;
};

}  // namespace

void require_calibratable(const Weights& weights, const std::set<std::string>& modules) {
  const ModelSpec spec = describe_model(weights.checkpoint());
  std::set<std::string> unreached = modules;
  unreached.erase(HeadSpec::kModule);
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
  const Embedding embedding(spec, weights);
  std::vector<Matrix> streams;
  for (const Window& window : text)
    embedding.look_up(window, 0, streams.emplace_back(window.size(), spec.hidden));
  std::set<const MappedFile*> files;
  for (const Tensor& tensor : weights.checkpoint().tensors()) files.insert(tensor.file.get());
  std::list<Probe> probes;
  const auto hand_over = [&] {
    for (const MappedFile* file : files) file->release(file->bytes());
    for (; !probes.empty(); probes.pop_front()) {
      const InputStatistics statistics = probes.front().finish(weights.checkpoint());
      for (const std::string& module : probes.front().modules()) consume(module, statistics);
    }
  };

  for (size_t index = 0; index < spec.layers.size() && !modules.empty(); ++index) {
    SingleLayer layer(spec, index, ProbedWeights(weights, kind, modules, probes));
    for (Matrix& stream : streams) {
      layer.apply(stream);
      progress.advance(0);
    }
    hand_over();
  }

  if (!modules.contains(HeadSpec::kModule)) return;
  const Norm final_norm(spec.final_norm, weights, weights.runtime().isa);
  Probe& probe = probes.emplace_back(std::vector<std::string>{HeadSpec::kModule}, spec.hidden, kind);
  const LinearPtr head = load_head(spec, weights, embedding);
  constexpr size_t kTokensOfLogits = 128;
  Matrix logits;
  for (Matrix& stream : streams) {
    for (size_t token = 0; token < stream.rows(); ++token) final_norm.apply(stream.row(token));
    probe.observe(stream, weights.runtime());
    for (size_t first = 0; first < stream.rows(); first += kTokensOfLogits) {
      logits.reshape(std::min(kTokensOfLogits, stream.rows() - first), head->out_features());
      head->apply(stream.view().slice_rows(first, logits.rows()), logits);
      probe.observe_outputs(HeadSpec::kModule, logits, weights.runtime());
    }
  }
  hand_over();
}

}  // namespace bitfold
