// A checkpoint's parts, for an architecture that the caller runs.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "bitfold/flags.h"
#include "bitfold/reporter.h"

namespace bitfold {

/// y = x Wᵀ + bias, with W kept compressed. It keeps its checkpoint open.
class BITFOLD_API Layer {
 public:
  size_t in_features() const;
  size_t out_features() const;

  /// Both are row-major, with a row for each token. Calls to the layers of one checkpoint take turns.
  void apply(std::span<const float> x, std::span<float> y) const;

 private:
  friend class Layers;
  struct State;
  explicit Layer(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// Any safetensors checkpoint, opened. Copies share it.
class BITFOLD_API Layers {
 public:
  struct CompressedWeight {
    std::string module;  ///< without ".weight"
    std::string scheme;  ///< in the method's own words: "qint8"
    std::vector<size_t> shape;
    /// Whether `layer` takes it. If not, as for a convolution, there is `decode`.
    bool is_linear;
  };

  struct PlainTensor {
    std::string name;
    std::string dtype;  ///< as safetensors spells it: "BF16"
    std::vector<size_t> shape;
  };

  /// As for a Model.
  explicit Layers(const std::string& name, const Flags& flags = {}, Reporter& reporter = Reporter::silent());

  /// The shapes are those of the dense model.
  std::vector<CompressedWeight> compressed_weights() const;
  /// All that the dense model holds besides, biases included.
  std::vector<PlainTensor> plain_tensors() const;
  /// Copies one of them as it is stored. `bytes` has just its size.
  void read(const std::string& tensor, std::span<std::byte> bytes) const;

  /// A compressed or a dense module, with its bias.
  Layer layer(const std::string& module) const;
  /// A compressed module's weight, as the dense model would hold it.
  std::vector<float> decode(const std::string& module) const;

 private:
  friend class Layer;
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace bitfold
