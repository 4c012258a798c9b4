#include "bitfold/layers.h"

#include <algorithm>
#include <mutex>

#include <fmt/core.h>

#include "api/flags.h"
#include "backends/cpu/linear_algebra.h"
#include "bitfold/error.h"
#include "containers/stacked_experts.h"
#include "jobs/compress/output_layout.h"
#include "jobs/locate.h"
#include "jobs/stored_weights.h"
#include "weights/decode.h"

namespace bitfold {

struct Layers::State {
  State(const std::string& name, const Options& options, Reporter& reporter)
      : runtime(inference_runtime_options(options)),
        weights(locate_model(name, Need::Weights, reporter), runtime) {
    for (const Tensor* tensor : tensors_outside(weights.checkpoint(), modules())) plain.push_back(*tensor);
    stack_experts(plain, weights.checkpoint().text_type());
  }

  std::span<const CompressedModule> modules() const {
    if (weights.reader() == nullptr) return {};
    return weights.reader()->description().modules;
  }

  /// A Conv1D counts only if its format has stored it output by output.
  bool is_linear(const CompressedModule& module) const {
    return module.dense_shape.size() == 2 && module.weight_count() > 0 &&
           (module.transposed || !names_conv1d(weights.checkpoint(), module.name));
  }

  [[noreturn]] void fail(const std::string& cause) const {
    throw Error(weights.checkpoint().path().string(), cause, "`bitfold inspect` lists its modules");
  }

  Runtime runtime;
  StoredWeights weights;
  /// Those of no compressed module, as transformers takes them.
  std::vector<Tensor> plain;
  /// Held while the runtime works.
  std::mutex running;
};

struct Layer::State {
  std::shared_ptr<Layers::State> owner;
  std::string module;
  LinearPtr linear;
};

size_t Layer::in_features() const { return state_->linear->in_features(); }
size_t Layer::out_features() const { return state_->linear->out_features(); }

void Layer::apply(std::span<const float> x, std::span<float> y) const {
  const size_t tokens = x.size() / in_features();
  if (x.size() != tokens * in_features() || y.size() != tokens * out_features()) {
    throw UsageError(state_->module, fmt::format("it was given {} inputs and {} outputs", x.size(), y.size()),
                     fmt::format("give {} and {} for each token", in_features(), out_features()));
  }
  // Enough to spread the cost of unpacking the weights, while the rounded tokens stay in a cache.
  constexpr size_t kBatchTokens = 512;
  const std::scoped_lock lock(state_->owner->running);
  for (size_t first = 0; first < tokens; first += kBatchTokens) {
    const size_t count = std::min(kBatchTokens, tokens - first);
    state_->linear->apply({&x[first * in_features()], count, in_features()},
                          {&y[first * out_features()], count, out_features()});
  }
}

Layers::Layers(const std::string& name, const Flags& flags, Reporter& reporter)
    : state_(std::make_shared<State>(name, checked_options(flags, {inference_options()}), reporter)) {}

std::vector<Layers::CompressedWeight> Layers::compressed_weights() const {
  std::vector<CompressedWeight> weights;
  weights.reserve(state_->modules().size());
  for (const CompressedModule& module : state_->modules()) {
    weights.push_back({module.name, module.scheme, module.dense_shape, state_->is_linear(module)});
  }
  return weights;
}

std::vector<Layers::PlainTensor> Layers::plain_tensors() const {
  std::vector<PlainTensor> tensors;
  tensors.reserve(state_->plain.size());
  for (const Tensor& tensor : state_->plain)
    tensors.push_back({tensor.name, std::string(dtype_name(tensor.dtype)), tensor.shape});
  return tensors;
}

void Layers::read(const std::string& tensor, std::span<std::byte> bytes) const {
  const auto plain = std::ranges::find(state_->plain, tensor, &Tensor::name);
  const Tensor& stored = plain != state_->plain.end() ? *plain : state_->weights.checkpoint().at(tensor);
  if (bytes.size() != stored.byte_size()) {
    throw UsageError(tensor, fmt::format("it was given room for {} bytes", bytes.size()),
                     fmt::format("give it {}", stored.byte_size()));
  }
  if (stored.derivation) {
    narrow(stored.dtype, stored.floats(), bytes.data());
  } else {
    std::ranges::copy(stored.bytes(), bytes.begin());
  }
  stored.release();
}

Layer Layers::layer(const std::string& module) const {
  const StoredWeights& weights = state_->weights;
  if (!weights.has_module(module)) state_->fail(fmt::format("it has no module {}", module));
  const CompressedModule* compressed = weights.find_compressed(module);
  const CompressedModule found =
      compressed != nullptr
          ? *compressed
          : CompressedModule{.name = module,
                             .dense_shape = weights.checkpoint().at(module + ".weight").shape};
  if (!state_->is_linear(found)) state_->fail(fmt::format("its module {} is not a Linear", module));
  const std::scoped_lock lock(state_->running);
  const LinearSpec spec{.in_features = found.in_features(),
                        .parts = {{module, found.out_features()}},
                        .transposed = found.transposed};
  return Layer(std::make_shared<const Layer::State>(Layer::State{state_, module, weights.linear(spec)}));
}

std::vector<float> Layers::decode(const std::string& module) const {
  const CompressedModule* compressed = state_->weights.find_compressed(module);
  if (compressed == nullptr) state_->fail(fmt::format("it has no compressed module {}", module));
  const std::scoped_lock lock(state_->running);
  Matrix weight =
      decode_all(state_->weights.reader()->matrix(*compressed, state_->runtime.pool), state_->runtime.pool);
  if (compressed->transposed) weight = transposed(weight);
  return {weight.values().begin(), weight.values().end()};
}

}  // namespace bitfold
