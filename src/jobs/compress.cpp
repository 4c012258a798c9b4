#include "jobs/compress.h"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>

#include "base/staging.h"
#include "bitfold/error.h"
#include "checkpoint/side_files.h"
#include "formats/registry.h"

namespace bitfold {
namespace {

void require_compressible(const Checkpoint& source, const Format& format) {
  if (format.takes_quantized(source)) return;
  if (const std::unique_ptr<Reader> reader = open_reader(source)) {
    throw Error(source.path().string(),
                fmt::format("it is already compressed with {}", reader->description().method),
                "compress the dense model, or make one with `bitfold export`");
  }
}

/// The source's tensors that pass through as they are.
std::vector<const Tensor*> kept_tensors(const Checkpoint& source, const Plan& plan, bool dry_run) {
  std::set<std::string> replaced;
  for (const CompressedModule& module : plan.description.modules) {
    replaced.insert(module.name + ".weight");
    for (const TensorSpec& tensor : module.tensors) replaced.insert(tensor.name);
  }
  if (plan.sharding != Sharding::LikeSource) {
    if (const Tensor* head = find_redundant_head(source, !dry_run)) replaced.insert(head->name);
  }
  std::vector<const Tensor*> kept;
  for (const Tensor& tensor : source.tensors()) {
    if (!replaced.contains(tensor.name)) kept.push_back(&tensor);
  }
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
  for (size_t i = 0; i < plan.sources.size(); ++i)
    groups.push_back({plan.sources[i].weight, plan.description.modules[i].tensors});
  for (const Tensor* tensor : kept) {
    const auto cast = plan.casts.find(tensor->name);
    groups.push_back(
        {tensor, {{tensor->name, cast == plan.casts.end() ? tensor->dtype : cast->second, tensor->shape}}});
  }

  if (plan.sharding == Sharding::LikeSource) {
    std::map<fs::path, std::vector<TensorSpec>> files;
    for (const Group& group : groups)
      std::ranges::copy(group.tensors, std::back_inserter(files[group.origin->file->path()]));
    std::vector<Shard> shards;
    shards.reserve(files.size());
    for (const auto& [path, tensors] : files) shards.push_back({path.filename().string(), tensors});
    return shards;
  }
  std::ranges::stable_sort(groups, precedes_in_model,
                           [](const Group& group) -> std::string_view { return group.origin->name; });
  std::vector<std::vector<TensorSpec>> ordered;
  ordered.reserve(groups.size());
  for (Group& group : groups) ordered.push_back(std::move(group.tensors));
  return pack_shards(ordered, stem, plan.sharding == Sharding::OneFile ? UINT64_MAX : kMaxShardBytes);
}

void write_tensors(Encoder& encoder, const std::vector<const Tensor*>& kept, const TensorWriter& writer,
                   Runtime& runtime, Reporter& reporter) {
  const std::vector<Module>& sources = encoder.plan().sources;
  uint64_t total = 0;
  for (const Tensor* tensor : kept) total += tensor->byte_size();
  for (const Module& module : sources) total += module.weight->byte_size();
  Progress progress(reporter, "compressing", total);

  runtime.pool.for_each(kept.size(), [&](size_t i) {
    writer.copy(*kept[i]);
    progress.advance(kept[i]->byte_size());
  });
  for (size_t i = 0; i < sources.size(); ++i) {
    encoder.encode(i, {writer, runtime, nullptr});
    sources[i].weight->release();
    progress.advance(sources[i].weight->byte_size());
  }
}

}  // namespace

CompressResult compress(const CompressRequest& request, Runtime& runtime, Reporter& reporter) {
  const Stopwatch stopwatch;
  const Checkpoint source(request.source);
  require_compressible(source, *request.format);
  const std::unique_ptr<Encoder> encoder = request.format->plan(source, request.recipe);
  const Plan& plan = encoder->plan();

  const std::vector<const Tensor*> kept = kept_tensors(source, plan, request.dry_run);
  const std::string stem = plan.weights_stem.empty() ? source.weights_stem() : plan.weights_stem;
  const std::vector<Shard> shards = plan_shards(plan, kept, stem);
  const uint64_t bytes = total_file_bytes(shards);

  if (!request.dry_run) {
    request.destination.require_usable(source, bytes);
    Staging staging(request.destination.path);
    fs::create_directory(staging.path());
    if (plan.copies_side_files) copy_side_files(source, staging.path(), format_side_files());
    write_tensors(*encoder, kept, TensorWriter(staging.path(), shards, stem), runtime, reporter);
    encoder->finish(staging.path());
    request.destination.require_vacant();
    staging.commit();
  }
  return {{plan.description, dense_modules(source, plan.description), bytes},
          source.weight_file_bytes(),
          stopwatch.seconds()};
}

}  // namespace bitfold
