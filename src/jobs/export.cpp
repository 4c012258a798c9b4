#include "jobs/export.h"

#include <algorithm>
#include <map>

#include "base/json.h"
#include "base/staging.h"
#include "checkpoint/side_files.h"
#include "formats/registry.h"
#include "jobs/output_layout.h"
#include "kernels/linear_algebra.h"

namespace bitfold {
namespace {

/// The type that holds most of the dense values.
DType own_dtype(const std::vector<const Tensor*>& kept) {
  std::map<DType, size_t> elements = {{DType::BF16, 0}};
  for (const Tensor* tensor : kept) {
    if (is_dense_float(tensor->dtype)) elements[tensor->dtype] += tensor->elements();
  }
  return std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })->first;
}

std::vector<Shard> plan_shards(const std::vector<const Tensor*>& kept,
                               const std::vector<CompressedModule>& modules, DType dtype,
                               const std::string& stem) {
  std::vector<std::vector<TensorSpec>> groups;
  groups.reserve(kept.size() + modules.size());
  for (const Tensor* tensor : kept) {
    groups.push_back({{tensor->name, is_dense_float(tensor->dtype) ? dtype : tensor->dtype, tensor->shape}});
  }
  for (const CompressedModule& module : modules) {
    groups.push_back({{module.name + ".weight", dtype, module.dense_shape}});
  }
  return pack_in_model_order(std::move(groups), stem);
}

void write_decoded(const Reader& reader, const CompressedModule& module, const TensorWriter& writer,
                   ThreadPool& pool) {
  const std::string name = module.name + ".weight";
  if (module.transposed) {
    const Matrix stored = transposed(reader.decode_all(module, pool));
    return writer.write_floats(name, 0, stored.values());
  }
  constexpr size_t kRowsPerTask = 64;
  pool.for_each_run(module.out_features(), kRowsPerTask, [&](size_t first, size_t count) {
    thread_local Matrix rows;
    rows.reshape(count, module.in_features());
    reader.decode(module, first, rows);
    writer.write_floats(name, first * rows.columns(), rows.values());
  });
}

Json dense_config(Json config, DType dtype) {
  config.erase("quantization_config");
  config.erase("quant_config");
  if (config.contains("text_config") && config["text_config"].is_object()) {
    config["text_config"] = dense_config(config["text_config"], dtype);
  }
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.contains(key)) config[key] = torch_dtype_name(dtype);
  }
  return config;
}

}  // namespace

ExportResult export_dense(const fs::path& model, const Destination& destination, std::optional<DType> dtype,
                          Runtime& runtime, Reporter& reporter) {
  const Checkpoint checkpoint(model);
  const std::unique_ptr<Reader> reader = open_reader(checkpoint);
  const std::vector<CompressedModule> modules =
      reader ? reader->description().modules : std::vector<CompressedModule>{};
  const std::vector<const Tensor*> kept = tensors_outside(checkpoint, modules);
  if (!dtype) dtype = own_dtype(kept);
  const std::vector<Shard> shards = plan_shards(kept, modules, *dtype, checkpoint.weights_stem());
  const uint64_t bytes = total_file_bytes(shards);

  destination.require_usable(checkpoint);
  Staging staging(destination.path);
  destination.require_room(checkpoint, bytes);
  fs::create_directory(staging.path());
  copy_side_files(checkpoint, staging.path(), format_side_files());
  if (checkpoint.config()) {
    write_json(staging.path() / "config.json", dense_config(checkpoint.config()->value(), *dtype));
  }

  const TensorWriter writer(staging.path(), shards, checkpoint.weights_stem());
  copy_tensors(kept, writer, runtime.pool, reporter);
  Progress progress(reporter, "decoding", modules.size());
  for (const CompressedModule& module : modules) {
    write_decoded(*reader, module, writer, runtime.pool);
    for (const TensorSpec& tensor : module.tensors) checkpoint.at(tensor.name).release();
    progress.advance();
  }
  destination.require_vacant();
  staging.commit();
  return {*dtype, bytes};
}

}  // namespace bitfold
