#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "base/json/json_view.h"
#include "base/thread_pool.h"
#include "formats/description.h"
#include "weights/coded_matrix.h"

namespace bitfold {

class Checkpoint;

/// An opened checkpoint of some format. Opening checks names, types and shapes, and reads no tensor's data.
/// It checks each module inside `Checkpoint::check`, so that `verify` can go on to the next.
class Reader {
 public:
  /// Unrelated weights are 1.41 apart, and the coarsest methods come to about 0.8.
  static constexpr double kCoarsestError = 1.2;

  virtual ~Reader() = default;

  virtual const Description& description() const = 0;

  /// What `compress --like` takes from this checkpoint: something that `Format::describe` recognises.
  virtual JsonView manifest() const = 0;

  /// The module's weights, as a dense model would take them over: with no bias, and nothing rounded on the
  /// way in or out. The matrix borrows from the reader.
  virtual CodedMatrix matrix(const CompressedModule& module, ThreadPool& pool) const = 0;

  /// Adds what the format rounds when the module runs. `bits` overrules the width of its activations.
  virtual void add_rounding(const CompressedModule& /*module*/, std::optional<size_t> /*bits*/,
                            CodedMatrix& /*matrix*/) const {}
  /// Whether `add_rounding` obeys `bits`.
  virtual bool takes_activation_bits() const { return false; }

  /// For `verify`: what the format promises beyond what opening and decoding check.
  virtual void verify_manifests(const Checkpoint& /*checkpoint*/) const {}
  virtual void verify_module(const CompressedModule& /*module*/, const Checkpoint& /*checkpoint*/) const {}
  /// How far the decoded weights may lie from their source's, as a share of its norm.
  virtual double largest_relative_error(const CompressedModule& /*module*/) const { return kCoarsestError; }
  /// Whether the tensor holds integers, whatever its label says.
  virtual bool holds_integers(const TensorSpec& /*tensor*/) const { return false; }

  /// `Description::find` through an index, for callers that ask for every module in turn.
  const CompressedModule* find(std::string_view module) const;

 private:
  mutable std::once_flag indexed_;
  mutable std::map<std::string_view, const CompressedModule*> by_name_;
};

}  // namespace bitfold
