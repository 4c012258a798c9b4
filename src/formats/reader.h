#pragma once

#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "backends/linear.h"
#include "backends/runtime.h"
#include "base/json/json_view.h"
#include "formats/description.h"

namespace bitfold {

class Checkpoint;

/// A compressed module with its bias, which is empty if it has none.
struct Projection {
  const CompressedModule& module;
  std::vector<float> bias;
};

/// An opened checkpoint of some format. Opening checks names, types and shapes, and reads no tensor's data.
/// It checks each module inside `Checkpoint::check`, so that `verify` can go on to the next.
class Reader {
 public:
  virtual ~Reader() = default;

  virtual const Description& description() const = 0;

  /// What `compress --like` takes from this checkpoint: something that `Format::describe` recognises.
  virtual JsonView manifest() const = 0;

  /// The format's definition: the float32 weights of outputs `first_row` on, as a dense model would hold
  /// them. It is called from several threads at once.
  virtual void decode(const CompressedModule& module, size_t first_row, Floats rows) const = 0;

  /// Whether both kinds of Linear obey `Runtime::activation_bits`.
  virtual bool takes_activation_bits() const { return false; }

  /// The definition of running one module. A format that rounds activations overrides this.
  virtual LinearPtr exact_linear(const Projection& projection, Runtime& runtime) const;

  /// The fast way to run projections that share one input.
  virtual LinearPtr tuned_linear(std::span<const Projection> projections, Runtime& runtime) const = 0;

  /// The projection for `Runtime::backend`, as one matrix or a sum of several. They borrow from the reader.
  /// Throws, unless the format overrides it.
  virtual std::vector<device::Matrix> device_matrices(const Projection& projection, Runtime& runtime) const;

  /// For `verify`: what the format promises beyond what opening and decoding check.
  virtual void verify_manifests(const Checkpoint& /*checkpoint*/) const {}
  virtual void verify_module(const CompressedModule& /*module*/, const Checkpoint& /*checkpoint*/) const {}
  /// How far the decoded weights may lie from their source's, as a share of its norm. Unrelated weights are
  /// 1.41 apart, and the coarsest methods come to about 0.8.
  virtual double largest_relative_error(const CompressedModule& /*module*/) const { return 1.2; }
  /// Whether the tensor holds integers, whatever its label says.
  virtual bool holds_integers(const TensorSpec& /*tensor*/) const { return false; }

  /// `Description::find` through an index, for callers that ask for every module in turn.
  const CompressedModule* find(std::string_view module) const;
  Matrix decode_all(const CompressedModule& module, ThreadPool& pool) const;

 private:
  mutable std::once_flag indexed_;
  mutable std::map<std::string_view, const CompressedModule*> by_name_;
};

}  // namespace bitfold
