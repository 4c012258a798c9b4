#include "jobs/export.h"

#include <algorithm>
#include <map>

#include "backends/cpu/linear_algebra.h"
#include "base/json/json.h"
#include "containers/side_files/checksums.h"
#include "containers/stacked_experts.h"
#include "formats/config_keys.h"
#include "formats/loader_notes.h"
#include "formats/registry.h"
#include "jobs/compress/output_layout.h"
#include "jobs/output/model_card.h"
#include "jobs/output/output_folder.h"
#include "weights/decode.h"

namespace bitfold {
namespace {

/// The type that holds most of the dense values; where there are none, most of the scales. A container that
/// makes its own config has chosen one.
DType own_dtype(const Checkpoint& checkpoint, const std::vector<const Tensor*>& kept) {
  if (!checkpoint.container().inner_files().empty())
    return *parse_dense_float(checkpoint.config()->at("dtype").string());
  std::map<DType, std::pair<size_t, size_t>> elements = {{DType::BF16, {}}};
  for (const Tensor* tensor : kept) {
    if (is_dense_float(tensor->dtype)) elements[tensor->dtype].first += tensor->elements();
  }
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (is_dense_float(tensor.dtype)) elements[tensor.dtype].second += tensor.elements();
  }
  return std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })->first;
}

std::vector<Shard> plan_shards(const std::vector<const Tensor*>& kept, std::optional<DType> kept_dtype,
                               const std::vector<CompressedModule>& modules, DType dtype,
                               const std::string& stem) {
  std::vector<std::vector<TensorSpec>> groups;
  groups.reserve(kept.size() + modules.size());
  for (const Tensor* tensor : kept) {
    const bool is_cast = kept_dtype && is_dense_float(tensor->dtype);
    groups.push_back({{tensor->name, is_cast ? *kept_dtype : tensor->dtype, tensor->shape}});
  }
  for (const CompressedModule& module : modules) {
    groups.push_back({{module.name + ".weight", dtype, module.dense_shape}});
  }
  return pack_in_model_order(std::move(groups), stem);
}

void write_decoded(const Reader& reader, const CompressedModule& module, const TensorWriter& writer,
                   ThreadPool& pool) {
  const std::string name = module.name + ".weight";
  const CodedMatrix matrix = reader.matrix(module, pool);
  if (module.transposed) {
    const Matrix stored = transposed(decode_all(matrix, pool));
    return writer.write_floats(name, 0, stored.values());
  }
  pool.for_each_run(module.out_features(), kDecodedRowsPerTask, [&](size_t first, size_t count) {
    thread_local Matrix rows;
    rows.reshape(count, module.in_features());
    decode_rows(matrix, first, rows);
    writer.write_floats(name, first * rows.columns(), rows.values());
  });
}

Tensor decoded_on_demand(const Checkpoint& checkpoint, const Reader& reader, const CompressedModule& module,
                         DType dtype, ThreadPool& pool) {
  const Tensor& codes = checkpoint.at(module.tensors.front().name);
  const auto read_row = [matrix = reader.matrix(module, pool)](size_t row, std::span<float> values) {
    decode_rows(matrix, row, {values.data(), 1, values.size()});
  };
  return derived_tensor({module.name + ".weight", dtype, module.dense_shape}, codes,
                        {read_row, [&codes] { codes.release(); }});
}

}  // namespace

ExportResult export_dense(const fs::path& model, const Destination& destination, std::optional<DType> dtype,
                          Runtime& runtime, Reporter& reporter) {
  const Checkpoint checkpoint(model);
  const std::unique_ptr<Reader> reader = open_reader(checkpoint);
  std::vector<CompressedModule> modules =
      reader ? reader->description().modules : std::vector<CompressedModule>{};
  std::vector<const Tensor*> kept = tensors_outside(checkpoint, modules);
  const DType decoded = dtype.value_or(own_dtype(checkpoint, kept));
  std::vector<Tensor> stacked;
  if (needs_stacked_experts(checkpoint.text_type())) {
    for (const Tensor* tensor : kept) stacked.push_back(*tensor);
    for (const CompressedModule& module : modules) {
      if (names_expert(module.name))
        stacked.push_back(decoded_on_demand(checkpoint, *reader, module, decoded, runtime.pool));
    }
    std::erase_if(modules, [](const CompressedModule& module) { return names_expert(module.name); });
    stack_experts(stacked, checkpoint.text_type());
    kept = addresses_of(stacked);
  }
  const std::vector<Shard> shards = plan_shards(kept, dtype, modules, decoded, checkpoint.weights_stem());
  const uint64_t bytes = total_file_bytes(shards);

  OutputFolder output(destination, checkpoint, {});
  output.require_usable(bytes);
  require_intact_weights(checkpoint, reporter);
  const fs::path& folder = output.begin();
  edit_config(folder, [&](Json& config) {
    erase_quantization(config);
    if (reader || dtype) set_dtype(config, decoded);
  });

  const TensorWriter writer(folder, shards, checkpoint.weights_stem());
  copy_tensors(kept, writer, runtime.pool, reporter);
  Progress progress(reporter, "decoding", modules.size());
  for (const CompressedModule& module : modules) {
    write_decoded(*reader, module, writer, runtime.pool);
    for (const TensorSpec& tensor : module.tensors) checkpoint.at(tensor.name).release();
    progress.advance();
  }
  if (reader) {
    const Credits credits = credits_for(checkpoint, output.side_files(), "bitfold export");
    const Loading plain{"transformers", "python", std::string(kFromPretrained)};
    write_model_card(folder, credits, {.method = "dense"},
                     loading_for(model_class(checkpoint).empty() ? std::nullopt : std::optional(plain),
                                 checkpoint, kPlaceOfModel));
  }
  output.commit(reporter);
  ExportResult result{decoded, bytes};
  if (const auto note = output.side_files().note()) result.notes.push_back(*note);
  return result;
}

}  // namespace bitfold
