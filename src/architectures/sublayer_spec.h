// The parts of a layer, as data.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "architectures/activation.h"

namespace bitfold {

/// A small tensor that no format compresses.
struct ArraySpec {
  std::string tensor;
  std::vector<size_t> shape;

  bool operator==(const ArraySpec&) const = default;
};

enum class NormKind {
  Rms,
  Layer,  ///< subtracts the mean first, and adds a bias last
};

struct NormSpec {
  /// Empty if the norm has no weights.
  std::string module;
  size_t width;
  float epsilon;
  NormKind kind = NormKind::Rms;
  /// Is added to each stored weight, and the sum is then scaled.
  float weight_offset = 0;
  float weight_scale = 1;
  std::string weight_suffix = ".weight";
  std::string bias_suffix = ".bias";

  ArraySpec weight() const { return {module + weight_suffix, {width}}; }
  ArraySpec bias() const { return {module + bias_suffix, {width}}; }

  bool operator==(const NormSpec&) const = default;
};

/// Projections of one input. Their outputs lie side by side.
struct LinearSpec {
  struct Part {
    std::string module;
    size_t out_features;

    bool operator==(const Part&) const = default;
  };

  size_t in_features;
  std::vector<Part> parts;
  /// A stored bias is applied either way.
  bool requires_bias = false;
  /// The weights are stored as [inputs, outputs].
  bool transposed = false;

  std::vector<size_t> stored_shape(const Part& part) const {
    return transposed ? std::vector{in_features, part.out_features}
                      : std::vector{part.out_features, in_features};
  }

  bool operator==(const LinearSpec&) const = default;
};

/// The first projection gives every query head, then the keys, then the values.
struct AttentionSpec {
  static constexpr size_t kNoWindow = SIZE_MAX;

  /// Queries are multiplied by 1 + growth * log(1 + floor(position / period)).
  struct Temperature {
    float growth;
    size_t period;

    bool operator==(const Temperature&) const = default;
  };

  size_t heads;
  size_t kv_heads;
  size_t head_dim;
  float score_scale = 1 / std::sqrt(static_cast<float>(head_dim));
  /// How many positions a token sees, its own included.
  size_t window = kNoWindow;
  /// If not, every token sees the whole text, which must then come in one run.
  bool is_causal = true;
  /// An index into `ModelSpec::ropes`.
  std::optional<size_t> rope{};
  /// RMS norms of each head, before RoPE.
  std::optional<NormSpec> query_norm{};
  std::optional<NormSpec> key_norm{};
  std::optional<NormSpec> value_norm{};
  std::optional<Temperature> temperature{};
  /// For each head, a score that takes part in the softmax and has no value.
  std::optional<ArraySpec> sinks{};
  /// Each query head is followed by as many gates, whose sigmoids multiply its output.
  bool is_gated = false;
  /// No values are projected: they are the keys, before those are normed.
  bool values_are_keys = false;
  /// The column of a token's state at which it leaves its keys and values for later layers.
  std::optional<size_t> lends_at{};
  /// Only queries are projected. The rest is what an earlier layer has left at this column.
  std::optional<size_t> borrows_at{};

  bool operator==(const AttentionSpec&) const = default;
};

struct MlpSpec {
  Activation activation;
  /// The first half of the projection is activated, and multiplies the second.
  bool is_gated;

  bool operator==(const MlpSpec&) const = default;
};

/// A causal convolution of each channel by itself.
struct ConvolutionSpec {
  std::string module;
  size_t channels;
  size_t taps;
  bool has_bias = false;

  ArraySpec weight() const { return {module + ".weight", {channels, 1, taps}}; }
  ArraySpec bias() const { return {module + ".bias", {channels}}; }

  bool operator==(const ConvolutionSpec&) const = default;
};

/// Gated DeltaNet. The projection gives queries, keys and values, which are convolved; then the output's
/// gates; then, for each value head, how strongly it writes; and then how fast it forgets.
struct DeltaRuleSpec {
  size_t key_heads;
  /// Neighbours share a key head.
  size_t value_heads;
  size_t key_dim;
  size_t value_dim;
  ConvolutionSpec convolution;
  Activation activation;
  /// A head's state decays by exp(-exp(log_rate) * softplus(projected + step_bias)).
  ArraySpec log_rates;
  ArraySpec step_biases;
  /// Of each head's output, before its gate.
  NormSpec head_norm;

  bool operator==(const DeltaRuleSpec&) const = default;
};

/// The projection gives b, c and x, and the result is c * convolution(b * x).
struct ShortConvolutionSpec {
  ConvolutionSpec convolution;

  bool operator==(const ShortConvolutionSpec&) const = default;
};

/// The projection is activated, and multiplies the layer's own embedding of the token.
struct LayerEmbeddingSpec {
  Activation activation;
  /// Where a token's state holds that.
  size_t column;

  bool operator==(const LayerEmbeddingSpec&) const = default;
};

/// output(inner_norm(body(input(x))))
struct PathSpec {
  LinearSpec input;
  std::variant<AttentionSpec, MlpSpec, DeltaRuleSpec, ShortConvolutionSpec, LayerEmbeddingSpec> body;
  std::optional<NormSpec> inner_norm{};
  LinearSpec output;

  bool operator==(const PathSpec&) const = default;
};

/// Each token takes the experts that the router scores highest, weighted by the softmax of the scores.
struct MixtureSpec {
  /// The router and the experts then read the residual stream through these, and not through the sublayer's.
  struct Norms {
    NormSpec router;
    NormSpec input;
    NormSpec output;
    NormSpec dense_output;

    bool operator==(const Norms&) const = default;
  };

  /// A second part has one output, whose sigmoid weighs the sublayer's dense path.
  LinearSpec router;
  /// MLPs, all of one shape.
  std::vector<PathSpec> experts;
  size_t chosen;
  /// The softmax is over the chosen experts alone.
  bool renormalizes = true;
  /// A factor for each expert.
  std::optional<ArraySpec> scales{};
  std::optional<Norms> norms{};

  bool operator==(const MixtureSpec&) const = default;
};

/// x = norm(hidden)
/// hidden = residual_scale * residual_norm(hidden + output_norm(dense(x) + mixture(x)))
struct SublayerSpec {
  std::optional<NormSpec> norm{};
  /// Every token takes it. Only beside a mixture may it be missing.
  std::optional<PathSpec> dense{};
  std::optional<MixtureSpec> mixture{};
  std::optional<NormSpec> output_norm{};
  std::optional<NormSpec> residual_norm{};
  std::optional<ArraySpec> residual_scale{};

  /// Null unless the dense path has a body of this kind.
  template <class Body>
  const Body* body() const {
    return dense ? std::get_if<Body>(&dense->body) : nullptr;
  }

  std::optional<NormSpec> router_norm() const { return mixture->norms ? mixture->norms->router : norm; }
  std::optional<NormSpec> expert_norm() const { return mixture->norms ? mixture->norms->input : norm; }
  /// The dense path, and then the experts.
  std::vector<const PathSpec*> paths() const;
  /// The router's, and then those of the paths.
  std::vector<const LinearSpec*> linears() const;

  bool operator==(const SublayerSpec&) const = default;
};

using LayerSpec = std::vector<SublayerSpec>;

}  // namespace bitfold
