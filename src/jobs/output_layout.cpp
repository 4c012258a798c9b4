#include "jobs/output_layout.h"

#include <algorithm>
#include <map>
#include <set>

namespace bitfold {
namespace {

std::vector<const Tensor*> kept_tensors(const Checkpoint& source, const Plan& plan, bool headers_only) {
  std::vector<const Tensor*> kept = tensors_outside(source, plan.description.modules);
  if (plan.sharding != Sharding::LikeSource) std::erase(kept, find_redundant_head(source, !headers_only));
  return kept;
}

/// The output tensors that come from one source tensor, and stay in one file.
struct Group {
  const Tensor* origin = nullptr;
  std::vector<TensorSpec> tensors;
};

std::vector<Shard> plan_shards(const Plan& plan, const std::vector<const Tensor*>& kept,
                               const std::string& stem) {
  std::vector<Group> groups;
  groups.reserve(plan.sources.size() + kept.size());
  for (size_t i = 0; i < plan.sources.size(); ++i) {
    groups.push_back({plan.sources[i].weight, plan.description.modules[i].tensors});
  }
  for (const Tensor* tensor : kept) {
    const auto cast = plan.casts.find(tensor->name);
    groups.push_back(
        {tensor, {{tensor->name, cast == plan.casts.end() ? tensor->dtype : cast->second, tensor->shape}}});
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

std::vector<const Tensor*> tensors_outside(const Checkpoint& checkpoint,
                                           std::span<const CompressedModule> modules) {
  std::set<std::string> inside;
  for (const CompressedModule& module : modules) {
    inside.insert(module.name + ".weight");
    for (const TensorSpec& tensor : module.tensors) inside.insert(tensor.name);
  }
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

OutputLayout::OutputLayout(const Checkpoint& source, const Plan& plan, bool headers_only)
    : kept(kept_tensors(source, plan, headers_only)),
      stem(plan.weights_stem.empty() ? source.weights_stem() : plan.weights_stem),
      shards(plan_shards(plan, kept, stem)) {}

}  // namespace bitfold
