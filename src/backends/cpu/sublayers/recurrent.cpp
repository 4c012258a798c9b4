// Bodies whose past is a state of fixed size: the gated delta rule, and the short convolution.
#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/panel.h"
#include "backends/cpu/kernels/recurrent_kernels.h"
#include "backends/cpu/linear_algebra.h"
#include "backends/cpu/sublayers/body.h"
#include "backends/cpu/sublayers/norm.h"

namespace bitfold {
namespace {

class Convolution {
 public:
  Convolution(const ConvolutionSpec& spec, const BodyContext& context)
      : taps_(transposed({context.weights.array(spec.weight()).data(), spec.channels, spec.taps})),
        biases_(spec.has_bias ? context.weights.array(spec.bias()) : std::vector<float>(spec.channels)),
        isa_(context.runtime.isa) {}

  size_t state_floats() const { return (taps_.rows() - 1) * taps_.columns(); }

  /// Convolves some channels of `all` in place, and returns them.
  Floats apply(Floats all, size_t first, size_t count, float* state) const {
    const Floats x = all.slice_columns(first, count);
    const Floats history{state + first * (taps_.rows() - 1), taps_.rows() - 1, count};
    recurrent_kernels(isa_).convolve(x, taps_.view().slice_columns(first, count), &biases_[first], history);
    return x;
  }

 private:
  Matrix taps_;
  std::vector<float> biases_;
  Isa isa_;
};

/// A sequence's channels are cut into slices, each of which goes through its tokens in order.
class Recurrence : public SublayerBody {
 public:
  PastShape past() const final { return {.state_bytes = state_floats() * sizeof(float)}; }

  Floats apply(Floats projected, size_t skipped, Batch& batch) const final {
    // Few enough tokens that a slice of them stays in the L2 cache from one step to the next.
    constexpr size_t kTokensAtOnce = 64;
    std::vector<size_t> firsts = {0};
    for (const Run& run : batch.runs) firsts.push_back(firsts.back() + run.length);
    runtime_.pool.for_each(batch.runs.size() * slices(), [&](size_t task) {
      const size_t run = task / slices();
      float* state = static_cast<PagedCache*>(batch.runs[run].cache)->state(index_);
      // A draft's few tokens must give the very sums that they would in steps of their own.
      const size_t at_once = batch.runs[run].length <= kStreamingTokens ? 1 : kTokensAtOnce;
      for (size_t first = firsts[run]; first < firsts[run + 1]; first += at_once)
        advance(projected.slice_rows(first, std::min(at_once, firsts[run + 1] - first)), task % slices(),
                state);
    });
    return results_in(projected).slice_rows(skipped, projected.rows - skipped);
  }

 protected:
  explicit Recurrence(const BodyContext& context) : index_(context.index), runtime_(context.runtime) {}

  Isa isa() const { return runtime_.isa; }

 private:
  virtual size_t state_floats() const = 0;
  virtual size_t slices() const = 0;
  virtual void advance(Floats projected, size_t slice, float* state) const = 0;
  virtual Floats results_in(Floats projected) const = 0;

  size_t index_;
  Runtime& runtime_;
};

class DeltaRule final : public Recurrence {
 public:
  DeltaRule(const DeltaRuleSpec& spec, const BodyContext& context)
      : Recurrence(context),
        spec_(spec),
        convolution_(spec.convolution, context),
        rates_(context.weights.array(spec.log_rates)),
        step_biases_(context.weights.array(spec.step_biases)),
        head_norm_(spec.head_norm, context.weights, isa()) {
    for (float& rate : rates_) rate = std::exp(rate);
  }

 private:
  size_t head_floats() const { return DeltaTask::state_floats(spec_.key_dim, spec_.value_dim); }
  size_t state_floats() const override {
    return spec_.value_heads * head_floats() + convolution_.state_floats();
  }
  size_t slices() const override { return spec_.key_heads; }

  /// In the place of the gates.
  Floats results_in(Floats projected) const override {
    return projected.slice_columns(spec_.convolution.channels, spec_.value_heads * spec_.value_dim);
  }

  void advance(Floats projected, size_t key_head, float* state) const override {
    const VectorKernels& kernels = vector_kernels(isa());
    const auto convolved = [&](size_t first, size_t count) {
      const Floats x = convolution_.apply(projected, first, count, state + spec_.value_heads * head_floats());
      for (size_t token = 0; token < x.rows; ++token)
        kernels.activate(spec_.activation, x.row(token), nullptr);
      return x;
    };
    const size_t all_keys = spec_.key_heads * spec_.key_dim;
    const Floats queries = convolved(key_head * spec_.key_dim, spec_.key_dim);
    const Floats keys = convolved(all_keys + key_head * spec_.key_dim, spec_.key_dim);
    const size_t group = spec_.value_heads / spec_.key_heads;
    thread_local Buffer<float> scratch;
    for (size_t head = key_head * group; head < (key_head + 1) * group; ++head) {
      const Floats values = convolved(2 * all_keys + head * spec_.value_dim, spec_.value_dim);
      const auto [strengths, decays] = steps_of(projected, head);
      recurrent_kernels(isa()).delta_rule(
          {queries, keys, values, strengths, decays, values, state + head * head_floats()},
          scratch.scratch(DeltaTask::scratch_floats(spec_.key_dim)).data());
      const Floats gates = results_in(projected).slice_columns(head * spec_.value_dim, spec_.value_dim);
      for (size_t token = 0; token < values.rows; ++token) {
        head_norm_.apply(values.row(token));
        kernels.activate(Activation::Silu, gates.row(token), values.row(token).data());
      }
    }
  }

  /// Turns a head's two projected columns into its strengths and its decays.
  std::pair<Floats, Floats> steps_of(Floats projected, size_t head) const {
    const Floats strengths = projected.slice_columns(projected.columns - 2 * spec_.value_heads + head, 1);
    const Floats decays = projected.slice_columns(projected.columns - spec_.value_heads + head, 1);
    for (size_t token = 0; token < projected.rows; ++token) {
      float& strength = strengths.row(token)[0];
      strength = 1 / (1 + std::exp(-strength));
      float& decay = decays.row(token)[0];
      const float step = decay + step_biases_[head];
      decay = std::exp(-rates_[head] * (std::max(step, 0.0F) + std::log1p(std::exp(-std::abs(step)))));
    }
    return {strengths, decays};
  }

  const DeltaRuleSpec& spec_;
  Convolution convolution_;
  std::vector<float> rates_;
  std::vector<float> step_biases_;
  Norm head_norm_;
};

class ShortConvolution final : public Recurrence {
 public:
  ShortConvolution(const ShortConvolutionSpec& spec, const BodyContext& context)
      : Recurrence(context), channels_(spec.convolution.channels), convolution_(spec.convolution, context) {}

 private:
  static constexpr size_t kSliceChannels = 256;

  size_t state_floats() const override { return convolution_.state_floats(); }
  size_t slices() const override { return ceil_div(channels_, kSliceChannels); }
  Floats results_in(Floats projected) const override { return projected.slice_columns(0, channels_); }

  void advance(Floats projected, size_t slice, float* state) const override {
    const size_t first = slice * kSliceChannels;
    const size_t count = std::min(kSliceChannels, channels_ - first);
    const auto multiply_by = [&](size_t third) {
      for (size_t token = 0; token < projected.rows; ++token) {
        float* values = &projected.row(token)[first];
        vector_kernels(isa()).activate(Activation::Identity, {values, count}, values + third * channels_);
      }
    };
    multiply_by(2);
    convolution_.apply(projected, first, count, state);
    multiply_by(1);
  }

  size_t channels_;
  Convolution convolution_;
};

}  // namespace

BodyPtr make_body(const DeltaRuleSpec& spec, const BodyContext& context) {
  return std::make_unique<DeltaRule>(spec, context);
}

BodyPtr make_body(const ShortConvolutionSpec& spec, const BodyContext& context) {
  return std::make_unique<ShortConvolution>(spec, context);
}

}  // namespace bitfold
