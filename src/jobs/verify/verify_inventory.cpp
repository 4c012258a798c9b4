// Which tensors a checkpoint should have. The reader has claimed the compressed modules. The model's spec
// claims the rest, and what nothing claims is extra.
#include <algorithm>

#include <fmt/core.h>

#include "architectures/families.h"
#include "bitfold/error.h"
#include "jobs/stored_weights.h"
#include "jobs/verify/verify_steps.h"
#include "model/describe.h"
#include "model/embedding.h"

namespace bitfold {
namespace {

void expect_weight(const Verified& verified, const std::string& module, const Shape& shape,
                   bool transposed = false) {
  if (verified.is_faulty(module)) return;
  const Checkpoint& checkpoint = verified.checkpoint;
  checkpoint.check(module, [&] {
    if (const CompressedModule* compressed = verified.find_compressed(module))
      return expect_module(checkpoint, *compressed, shape, transposed);
    checkpoint.at(module + ".weight").expect_dense_float().expect_shape(shape);
  });
}

void expect_linear(const Verified& verified, const LinearSpec& spec) {
  const Checkpoint& checkpoint = verified.checkpoint;
  for (const LinearSpec::Part& part : spec.parts) {
    if (spec.requires_bias)
      checkpoint.check([&] { checkpoint.at(part.module + ".bias").expect_shape({part.out_features}); });
    expect_weight(verified, part.module, spec.stored_shape(part), spec.transposed);
  }
}

void expect_array(const Checkpoint& checkpoint, const ArraySpec& spec) {
  const auto rule = [&] { checkpoint.at(spec.tensor).expect_shape(spec.shape).expect_dense_float(); };
  const std::optional<std::string> module = module_of_weight(spec.tensor);
  module ? checkpoint.check(*module, rule) : checkpoint.check(rule);
}

/// 0 if there is no such module.
size_t stored_rows(const Verified& verified, const std::string& module) {
  if (const CompressedModule* compressed = verified.find_compressed(module))
    return compressed->out_features();
  const Tensor* weight = verified.checkpoint.find(module + ".weight");
  return weight != nullptr ? std::max<size_t>(weight->rows(), 1) : 0;
}

/// Checks headers only. A `vocabulary` of 0 stands for the embedding's own.
void expect_model(const Verified& verified, const ModelSpec& spec, size_t vocabulary) {
  const Checkpoint& checkpoint = verified.checkpoint;
  const std::string embedding = Embedding::stored_module(spec, checkpoint);
  if (vocabulary == 0) vocabulary = stored_rows(verified, embedding);
  expect_weight(verified, embedding, {vocabulary, spec.hidden});
  for (const std::optional<TableSpec>& table : {spec.positions, spec.token_types}) {
    if (table) expect_weight(verified, table->module, {table->rows, spec.hidden});
  }
  if (const auto& own = spec.layer_embeddings)
    expect_weight(verified, own->table, {vocabulary, own->columns()});
  for (const LinearSpec* linear : spec.linears()) expect_linear(verified, *linear);
  for (const ArraySpec& array : spec.arrays()) expect_array(checkpoint, array);
  if (stored_rows(verified, spec.head.module) > 0 || (spec.head.is_promised && !spec.head.is_tied)) {
    expect_weight(verified, spec.head.module, {vocabulary, spec.hidden});
  }
}

/// An index that is stale may leave tensors out, but what it lists must be there.
void expect_indexed(const Checkpoint& checkpoint) {
  const std::string single_file = checkpoint.weights_stem() + ".safetensors";
  if (!fs::is_directory(checkpoint.path()) || fs::exists(checkpoint.folder() / single_file)) return;
  const std::optional<JsonView> index = checkpoint.side_json(single_file + ".index.json");
  if (!index) return;
  for (const auto& entry : index->at("weight_map").members()) {
    if (!checkpoint.stores(entry.first)) checkpoint.check([&] { checkpoint.at(entry.first); });
  }
}

/// The innermost claimed module that holds the tensor, or an empty name.
std::string_view owner_of(std::string_view tensor, const Problems& problems) {
  for (size_t dot = tensor.rfind('.'); dot != tensor.npos; dot = tensor.rfind('.')) {
    tensor = tensor.substr(0, dot);
    if (problems.state_of(tensor) != Problems::State::Unchecked) return tensor;
  }
  return {};
}

/// Unless the spec accounts for the whole model, a tensor of no known module is extra only if it looks like a
/// part of a compressed one.
void refuse_extras(const Verified& verified, const std::optional<ModelSpec>& spec) {
  // A classifier, say, has a head that the spec knows nothing of.
  const bool all_claimed = spec && (spec->head.is_promised || spec->is_bare);
  std::set<std::string_view> modules;
  std::set<std::string_view> parts;
  std::set<std::string_view> suffixes;
  for (const CompressedModule& module : verified.modules()) {
    modules.insert(module.name);
    for (const TensorSpec& tensor : module.tensors) {
      parts.insert(tensor.name);
      if (!tensor.name.starts_with(module.name + '.')) continue;
      suffixes.insert(std::string_view(tensor.name).substr(module.name.size()));
    }
  }
  suffixes.erase(".weight");
  const std::vector<ArraySpec> arrays = spec ? spec->arrays() : std::vector<ArraySpec>{};
  for (const ArraySpec& array : arrays) parts.insert(array.tensor);

  const auto is_extra = [&](const Tensor& tensor) {
    const std::string_view name = tensor.name;
    const std::string_view owner = owner_of(name, verified.problems);
    const std::string_view rest = name.substr(owner.size());
    if (parts.contains(name) || verified.is_faulty(owner) || rest == ".bias") return false;
    if (modules.contains(owner)) return true;
    // Tools leave scalars, empty tensors and RoPE's frequencies behind as a matter of course.
    const bool is_trivial = tensor.shape.empty() || tensor.elements() == 0;
    if (rest == ".weight" || is_trivial || name.ends_with(".inv_freq")) return false;
    const bool is_ignored = spec && spec->ignores(name);
    if (!is_ignored && (all_claimed || !owner.empty())) return true;
    const bool bare_codes =
        name.ends_with(".weight") && (tensor.dtype == DType::I8 || tensor.dtype == DType::U8);
    return bare_codes ||
           std::ranges::any_of(suffixes, [&](std::string_view end) { return name.ends_with(end); });
  };
  for (const Tensor& tensor : verified.checkpoint.tensors()) {
    if (is_extra(tensor)) verified.problems.check([&] { fail_extra(tensor); });
  }
}

}  // namespace

std::optional<ModelSpec> verify_inventory(const Verified& verified, std::vector<std::string>& notes) {
  verified.problems.check([&] { expect_indexed(verified.checkpoint); });
  std::optional<ModelSpec> spec;
  if (verified.checkpoint.config()) {
    check_unless_unsupported(verified.problems, notes, [&] { spec = describe_model(verified.checkpoint); });
  }
  if (spec) {
    size_t vocabulary = 0;
    verified.problems.check(
        [&] { vocabulary = text_config_of(*verified.checkpoint.config()).count_or("vocab_size", 0); });
    expect_model(verified, *spec, vocabulary);
  }
  refuse_extras(verified, spec);
  return spec;
}

void require_complete(const Checkpoint& dense) {
  const std::optional<ModelSpec> spec = describe_if_runnable(dense);
  if (!spec || !fs::is_directory(dense.path()) || dense.config()->has("auto_map")) return;
  Problems none;
  expect_model({dense, nullptr, none}, *spec, 0);
}

}  // namespace bitfold
