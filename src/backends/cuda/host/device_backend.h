// All that bitfold knows of a GPU. The back end in backends/cuda implements it, in a library of its own that
// links nothing of bitfold.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/cuda/host/device_matrix.h"
#include "backends/draw.h"
#include "backends/linear.h"
#include "base/function_ref.h"

namespace bitfold {
class LayerWeights;
struct ModelSpec;
class Stack;
}  // namespace bitfold

namespace bitfold::device {

/// What a back end borrows from the program.
class Host {
 public:
  virtual ~Host() = default;

  /// Throws an Error.
  [[noreturn]] virtual void fail(const std::string& cause, const std::string& fix) const = 0;
  /// As `ThreadPool::for_each`.
  virtual void for_each(size_t count, FunctionRef<void(size_t index)> task) const = 0;
};

struct Properties {
  std::string name;
  int capability;  ///< 90 for sm_90
  size_t memory_bytes;
};

/// c += factor * a b, in float32, for matrices in host memory.
struct Accumulation {
  /// With `Upper`, what lies below the diagonal is left unspecified.
  enum class Part { Whole, Upper };

  Part part;
  ConstFloats a;
  ConstFloats b;
  float factor;
  Floats c;
};

/// It outlives everything made with it, and serves one caller at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual Properties properties() const = 0;
  /// Whether batches can use sparse tensor cores. Asking loads their library.
  virtual bool has_sparse_product() = 0;
  /// Copies the matrices to the device. Their outputs lie side by side.
  virtual LinearPtr linear(std::span<const Matrix> matrices) = 0;
  /// If not, it can only multiply for this model, whose other steps then run on the CPU.
  virtual bool has_kernels_for(const ModelSpec& model) const = 0;
  /// `model` outlives the stack, and `weights` gives this back end's own Linears.
  virtual std::unique_ptr<Stack> stack(const ModelSpec& model, const LayerWeights& weights) = 0;
  /// Makes a draw for each row of `states`, among the first `vocabulary` outputs of this back end's `head`.
  virtual std::vector<int32_t> draw(const Linear& head, ConstFloats states, size_t vocabulary,
                                    std::span<const Draw> draws) = 0;
  /// This one may be called from several threads at once.
  virtual void accumulate(const Accumulation& accumulation) = 0;
};

}  // namespace bitfold::device

/// The library's one symbol. Raise its number with any change to this header, or to the types that it names.
extern "C" bitfold::device::Backend* bitfold_open_cuda_5(const bitfold::device::Host& host);
