#include "jobs/compress/output_layout.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/json/json.h"
#include "bitfold/error.h"
#include "containers/stacked_experts.h"
#include "formats/config_keys.h"

namespace bitfold {
namespace {

std::set<std::string> names_inside(std::span<const CompressedModule> modules) {
  std::set<std::string> names;
  for (const CompressedModule& module : modules) {
    names.insert(module.name + ".weight");
    for (const TensorSpec& tensor : module.tensors) names.insert(tensor.name);
  }
  return names;
}

Tensor renamed(Tensor tensor, const std::string& name) {
  tensor.name = name;
  return tensor;
}

std::vector<Tensor> kept_tensors(const Checkpoint& source, const Plan& plan, bool headers_only) {
  const bool may_drop_head = plan.sharding != Sharding::LikeSource && !plan.stores_tied_head;
  const Tensor* dropped = may_drop_head ? find_redundant_head(source, !headers_only) : nullptr;
  std::vector<Tensor> kept;
  for (const Tensor& tensor : source.tensors()) {
    if (&tensor != dropped) kept.push_back(renamed(tensor, plan.output_name(tensor.name)));
  }
  if (plan.stores_tied_head) {
    for (const Module& module : classify_modules(source)) {
      if (module.borrows_weight()) kept.push_back(renamed(*module.weight, module.name + ".weight"));
    }
  }
  const std::set<std::string> replaced = names_inside(plan.description.modules);
  std::erase_if(kept, [&](const Tensor& tensor) { return replaced.contains(tensor.name); });
  stack_experts(kept, source.text_type());
  return kept;
}

DType output_dtype(const Tensor& tensor, const Plan& plan, std::optional<DType> dtype) {
  if (const auto cast = plan.casts.find(tensor.name); cast != plan.casts.end()) return cast->second;
  // RoPE multiplies its frequencies by the position, and so their rounding too.
  const bool is_cast = is_dense_float(tensor.dtype) && !tensor.name.ends_with(".inv_freq");
  return is_cast ? dtype.value_or(tensor.dtype) : tensor.dtype;
}

/// The writer would find it too, but a dry run has none.
void require_distinct_names(const std::vector<Shard>& shards, const Checkpoint& source) {
  std::set<std::string_view> names;
  for (const Shard& shard : shards) {
    for (const TensorSpec& tensor : shard.tensors) {
      if (names.insert(tensor.name).second) continue;
      throw Error(source.path().string(), "the output would hold two tensors called " + tensor.name,
                  "exclude the module that it belongs to");
    }
  }
}

/// The output tensors that come from one source tensor, and stay in one file.
struct Group {
  const Tensor* origin = nullptr;
  std::vector<TensorSpec> tensors;
};

std::vector<Shard> plan_shards(const Plan& plan, const std::vector<const Tensor*>& kept,
                               std::optional<DType> dtype, const std::string& stem) {
  std::vector<Group> groups;
  groups.reserve(plan.sources.size() + kept.size());
  for (size_t i = 0; i < plan.sources.size(); ++i) {
    groups.push_back({plan.sources[i].weight, plan.description.modules[i].tensors});
  }
  for (const Tensor* tensor : kept) {
    groups.push_back({tensor, {{tensor->name, output_dtype(*tensor, plan, dtype), tensor->shape}}});
  }

  if (plan.sharding == Sharding::LikeSource) {
    std::map<fs::path, std::vector<TensorSpec>> files;
    for (const Group& group : groups) {
      std::ranges::copy(group.tensors, std::back_inserter(files[group.origin->file->path()]));
    }
    std::vector<Shard> shards;
    shards.reserve(files.size());
    for (const auto& [path, tensors] : files) shards.push_back({path.filename().string(), tensors});
    return shards;
  }
  std::vector<std::vector<TensorSpec>> tensors;
  tensors.reserve(groups.size());
  for (Group& group : groups) tensors.push_back(std::move(group.tensors));
  return pack_in_model_order(std::move(tensors), stem,
                             plan.sharding == Sharding::OneFile ? UINT64_MAX : kMaxShardBytes);
}

}  // namespace

std::vector<const Tensor*> addresses_of(const std::vector<Tensor>& tensors) {
  std::vector<const Tensor*> addresses;
  addresses.reserve(tensors.size());
  for (const Tensor& tensor : tensors) addresses.push_back(&tensor);
  return addresses;
}

std::vector<const Tensor*> tensors_outside(const Checkpoint& checkpoint,
                                           std::span<const CompressedModule> modules) {
  const std::set<std::string> inside = names_inside(modules);
  std::vector<const Tensor*> outside;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (!inside.contains(tensor.name)) outside.push_back(&tensor);
  }
  return outside;
}

std::vector<Shard> pack_in_model_order(std::vector<std::vector<TensorSpec>> groups, const std::string& stem,
                                       uint64_t max_bytes) {
  std::ranges::sort(groups, precedes_in_model,
                    [](const auto& group) -> std::string_view { return group.front().name; });
  return pack_shards(groups, stem, max_bytes);
}

OutputLayout::OutputLayout(const Checkpoint& source, const Plan& plan, std::optional<DType> dtype,
                           bool headers_only)
    : source_(source), plan_(plan), dtype_(dtype), copies_(kept_tensors(source, plan, headers_only)) {
  kept = addresses_of(copies_);
  stem = plan.weights_stem.empty() ? source.weights_stem() : plan.weights_stem;
  shards = plan_shards(plan, kept, dtype, stem);
  require_distinct_names(shards, source);
}

void OutputLayout::amend_config(const fs::path& folder) const {
  edit_config(folder, [&](Json& config) {
    if (!source_.narrow_type().empty()) erase_quantization(config);
    if (dtype_) set_dtype(config, *dtype_);
    // A loader would otherwise put the embedding in the head's place.
    if (std::ranges::count(plan_.sources, ModuleKind::Head, &Module::kind) > 0) {
      config["tie_word_embeddings"] = false;
    }
  });
}

std::vector<DenseModule> OutputLayout::dense_modules() const {
  const std::set<std::string> replaced = names_inside(plan_.description.modules);
  std::set<std::string_view> stored;
  for (const Tensor* tensor : kept) stored.insert(tensor->name);
  std::vector<DenseModule> dense;
  for (const Module& module : classify_modules(source_)) {
    const Tensor weight = renamed(*module.weight, plan_.output_name(module.name + ".weight"));
    if (replaced.contains(weight.name)) continue;
    dense.push_back({*module_of_weight(weight.name), module.kind, output_dtype(weight, plan_, dtype_),
                     weight.shape, !stored.contains(weight.name) && !names_expert(module.name)});
  }
  return dense;
}

}  // namespace bitfold
