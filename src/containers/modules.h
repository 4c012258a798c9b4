// Upstream tools select modules by their Python class, which safetensors does not record. This is the one
// place that infers the class, from a weight's name, its rank and the config.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "containers/checkpoint.h"

namespace bitfold {

enum class ModuleKind {
  Linear,
  Head,    ///< the Linear that gives a language model's logits
  Conv1D,  ///< GPT-2's Linear, stored transposed
  Conv2d,
  Embedding,
  Other,
};

std::string_view kind_name(ModuleKind kind);

/// A module whose weight has two or more axes.
struct Module {
  std::string name;  ///< without ".weight"
  ModuleKind kind = ModuleKind::Other;
  const Tensor* weight = nullptr;

  size_t out_features() const { return kind == ModuleKind::Conv1D ? weight->columns() : weight->rows(); }
  size_t in_features() const { return kind == ModuleKind::Conv1D ? weight->rows() : weight->columns(); }
  /// A tied head that is not stored borrows the embedding's weight.
  bool borrows_weight() const { return weight->name != name + ".weight"; }

  /// Whole outputs from `first_output` on, as rows of `in_features()`: a Conv1D is transposed.
  void read_outputs(size_t first_output, std::span<float> values) const;
};

/// Every module of a checkpoint, in the order in which a model would define them.
std::vector<Module> classify_modules(const Checkpoint& checkpoint);

/// "a.b" for "a.b.weight". Nothing for a tensor that is not a weight.
std::optional<std::string> module_of_weight(std::string_view tensor);

/// Every module that has a tensor with this ending, whatever its rank, in the model's order.
std::vector<std::string> modules_with(const Checkpoint& checkpoint, std::string_view ending);

bool names_head(std::string_view module);
/// The two parts of a mixture. A router's name alone does not show that the model is one.
bool names_expert(std::string_view module);
bool names_router(std::string_view module);
/// For a compressed module, which has no weight left to classify.
bool names_conv1d(const Checkpoint& checkpoint, std::string_view module);

/// Orders names by layer number, then attention before MLP and q before k before v.
bool precedes_in_model(std::string_view left, std::string_view right);

/// Whether untying the config gives this head a weight of its own, and changes nothing else. In other models
/// that key also ties the encoder's embedding, or a bias, or scales the decoder's output.
bool can_stand_alone(const Checkpoint& checkpoint, const Module& head);

/// Whether it is a mixture for transformers, whose release 5 makes no Linear of an expert or a router.
bool has_fused_experts(const Checkpoint& checkpoint);

/// The dense float type that holds most of the weights. BF16 if there is none.
DType main_dtype(const Checkpoint& checkpoint);

/// Empty unless the model is one for transformers.
std::string model_type(const Checkpoint& checkpoint);

/// Its class in transformers. Empty if it has none, or brings its own code.
std::string model_class(const Checkpoint& checkpoint);

/// The stored head of a tied model if it only repeats the embedding, so that a writer can leave it out.
/// Without `compare_values`, which reads both tensors, the config is believed.
const Tensor* find_redundant_head(const Checkpoint& checkpoint, bool compare_values);

}  // namespace bitfold
