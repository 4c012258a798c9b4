#include "formats/quanto/shapes.h"

#include <algorithm>

#include "base/strings.h"
#include "formats/quanto/layout.h"

namespace bitfold::quanto {
namespace {

using namespace std::string_view_literals;

/// Projections from the residual stream, and into it.
constexpr std::array kReaders = {"q_proj"sv,
                                 "k_proj"sv,
                                 "v_proj"sv,
                                 "qkv_proj"sv,
                                 "gate_proj"sv,
                                 "up_proj"sv,
                                 "gate_up_proj"sv,
                                 "gate"sv,
                                 "lm_head"sv,
                                 "embed_out"sv,
                                 "fc1"sv,
                                 "w1"sv,
                                 "w3"sv,
                                 "q"sv,
                                 "k"sv,
                                 "v"sv,
                                 "wi"sv,
                                 "wi_0"sv,
                                 "wi_1"sv,
                                 "query_key_value"sv,
                                 "dense_h_to_4h"sv};
constexpr std::array kWriters = {"o_proj"sv, "out_proj"sv, "down_proj"sv, "fc2"sv,
                                 "w2"sv,     "o"sv,        "wo"sv,        "dense_4h_to_h"sv};
constexpr std::array kStreamNorms = {"input_layernorm.weight", "layer_norm.weight", "final_layer_norm.weight",
                                     "model.norm.weight"};

/// What else only a Linear is called, as globs over a whole name with a dot before it.
constexpr std::array kLinearNames = {"*_proj",     "*.query",    "*.key",        "*.value",       "*.dense",
                                     "*_dense",    "*_lin",      "*.lin[12]",    "*.linear*",     "*.qkv",
                                     "*.to_[qkv]", "*.to_out.0", "*.to_add_out", "*.net.0.proj",  "*.net.2",
                                     "*.proj_mlp", "*.fc",       "*.classifier", "*.classifier.1"};

/// The nearest norm knows best: a config may describe another tower of the model. 0 if nothing does.
size_t stream_width(const Checkpoint& checkpoint, std::string scope) {
  while (!scope.empty()) {
    scope.pop_back();
    scope.resize(scope.rfind('.') + 1);
    for (const char* name : kStreamNorms) {
      if (const Tensor* norm = checkpoint.find(scope + name)) return norm->elements();
    }
  }
  const std::optional<JsonView>& config = checkpoint.config();
  return config ? config->count_or("hidden_size", config->count_or("d_model", 0)) : 0;
}

/// 0 if nothing tells.
size_t count_outputs(const Checkpoint& checkpoint, const std::string& module, size_t weights) {
  if (const Tensor* bias = checkpoint.find(module + ".bias")) return bias->elements();
  const std::string_view leaf = std::string_view(module).substr(module.rfind('.') + 1);
  if (std::ranges::count(kWriters, leaf) > 0) return stream_width(checkpoint, module);
  const size_t inputs = std::ranges::count(kReaders, leaf) > 0 ? stream_width(checkpoint, module) : 0;
  return inputs != 0 && weights % inputs == 0 ? weights / inputs : 0;
}

/// A bias tells the outputs, but not whether the inputs are channels by a kernel.
bool may_be_convolution(const Checkpoint& checkpoint, const std::string& module, size_t inputs) {
  const std::string name = '.' + ascii_lower(module);
  const std::string_view leaf = split(name, '.').back();
  if (std::ranges::count(kReaders, leaf) + std::ranges::count(kWriters, leaf) > 0 ||
      std::ranges::any_of(kLinearNames, [&](const char* glob) { return glob_match(glob, name); })) {
    return false;
  }
  // bitfold writes both maps, and lists every convolution if there is any.
  const auto exists = [&](const char* file) { return fs::exists(checkpoint.folder() / file); };
  if (exists(kShapesFile) && std::ranges::all_of(kMapFiles, exists)) return false;
  constexpr size_t kCommonKernel = size_t{3} * 3;
  return contains(name, "conv") || contains(name, "patch") || inputs % kCommonKernel == 0 ||
         std::ranges::any_of(checkpoint.tensors(),
                             [](const Tensor& tensor) { return tensor.shape.size() == 4; });
}

}  // namespace

std::optional<Shape> infer_shape(const Checkpoint& checkpoint, const std::string& module, const Shape& codes,
                                 const Shape& scales) {
  const size_t groups = scales.front();
  const size_t group_columns = codes.back();
  const bool may_be_grouped =
      codes.size() == 2 && groups > 1 && group_columns <= 128 && group_columns % 32 == 0;
  if (!may_be_grouped) {
    Shape shape = codes;
    shape.front() = groups;
    return shape;
  }
  const size_t rows = count_outputs(checkpoint, module, groups * group_columns);
  if (rows == 0 || groups % rows != 0) return std::nullopt;
  const size_t columns = groups / rows * group_columns;
  if (group_size(columns) != group_columns || may_be_convolution(checkpoint, module, columns))
    return std::nullopt;
  return Shape{rows, columns};
}

}  // namespace bitfold::quanto
