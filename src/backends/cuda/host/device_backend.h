// All that bitfold knows of a GPU. The back end in src/cuda implements it, in a library of its own that links
// nothing of bitfold.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/cuda/host/device_matrix.h"
#include "backends/linear.h"
#include "base/function_ref.h"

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

/// The Linears are the back end's own, and outlive the stack. A norm that the model lacks has no gains.
struct Layer {
  std::span<const float> attention_gains;
  const Linear* qkv;
  std::span<const float> query_gains;
  std::span<const float> key_gains;
  size_t window;
  std::span<const float> attended_gains;
  const Linear* output;
  std::span<const float> mlp_gains;
  const Linear* gate_up;
  std::span<const float> gated_gains;
  const Linear* down;
};

enum class Gate { None, Silu, SquaredRelu };

struct Architecture {
  size_t heads;
  size_t kv_heads;
  size_t head_dim;
  float norm_epsilon;
  Gate gate;
  std::vector<Layer> layers;
};

/// One sequence's keys and values.
class Cache {
 public:
  virtual ~Cache() = default;
};

/// Consecutive tokens of one sequence.
struct Run {
  Cache* cache;
  size_t position;
  size_t length;
};

/// A decoder's layers.
class Stack {
 public:
  virtual ~Stack() = default;

  virtual std::unique_ptr<Cache> new_cache() = 0;
  /// Takes a row of `hidden` and of `angles` for each token. Only rows from `first_wanted` on are updated.
  virtual void apply(std::span<const Run> runs, ConstFloats angles, Floats hidden, size_t first_wanted) = 0;
};

struct Properties {
  std::string name;
  int capability;  ///< 90 for sm_90
  size_t memory_bytes;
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
  virtual std::unique_ptr<Stack> stack(const Architecture& architecture) = 0;
};

}  // namespace bitfold::device

/// The library's one symbol. Raise its number with any change to these two headers.
extern "C" bitfold::device::Backend* bitfold_open_cuda_1(const bitfold::device::Host& host);
