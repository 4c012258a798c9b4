#include "jobs/inspect.h"

#include <set>

#include "base/json/json_limits.h"
#include "base/json/pasted_json.h"
#include "bitfold/error.h"
#include "containers/gguf/gguf_file.h"
#include "formats/registry.h"

namespace bitfold {
namespace {

/// A manifest that is a language model's config also tells the size of the embedding and the head.
Summary summarize_manifest(const JsonView& manifest) {
  Summary summary{.compressed = describe_manifest(manifest)};
  if (summary.compressed.modules.empty() || !manifest.has("vocab_size") || !manifest.has("hidden_size")) {
    return summary;
  }
  const Shape shape = {manifest.at("vocab_size").count(), manifest.at("hidden_size").count()};
  const DType dtype = parse_dense_float(manifest.string_or("dtype", manifest.string_or("torch_dtype", "")))
                          .value_or(DType::BF16);
  summary.dense = {{"model.embed_tokens", ModuleKind::Embedding, dtype, shape, false}};
  if (summary.compressed.find("lm_head") == nullptr) {
    summary.dense.push_back(
        {"lm_head", ModuleKind::Head, dtype, shape, manifest.boolean_or("tie_word_embeddings", false)});
  }
  return summary;
}

}  // namespace

// Going by the name spares reading gigabytes of weights as text, only to find that they are not JSON.
bool names_checkpoint(const fs::path& path) {
  return fs::is_directory(path) || path.extension() == ".safetensors" || gguf::is_gguf(path) ||
         (fs::is_regular_file(path) && fs::file_size(path) > kMaxJsonBytes);
}

Summary inspect(const fs::path& path) {
  if (!names_checkpoint(path)) return summarize_manifest(read_pasted_json(path));
  const Checkpoint checkpoint(path);
  const std::unique_ptr<Reader> reader = open_reader(checkpoint);
  Description compressed = reader ? reader->description() : Description{.method = "dense"};
  if (!checkpoint.narrow_type().empty())
    compressed.notes.push_back("It is stored as " + checkpoint.narrow_type() +
                               ", and listed as what that decodes to.");
  return {compressed, dense_modules(checkpoint, compressed), checkpoint.weight_file_bytes()};
}

JsonView read_manifest(const fs::path& path) {
  if (!names_checkpoint(path)) return read_pasted_json(path);
  const Checkpoint checkpoint(path);
  const std::unique_ptr<Reader> reader = open_reader(checkpoint);
  if (!reader) {
    throw Error(path.string(), "it is dense, so it has no method to imitate",
                "name a compressed checkpoint or its manifest");
  }
  return reader->manifest();
}

std::vector<DenseModule> dense_modules(const Checkpoint& checkpoint, const Description& compressed) {
  std::set<std::string_view> covered;
  for (const CompressedModule& module : compressed.modules) {
    covered.insert(module.name);
    for (const TensorSpec& tensor : module.tensors) covered.insert(tensor.name);
  }
  std::vector<DenseModule> dense;
  for (const Module& module : classify_modules(checkpoint)) {
    if (covered.contains(module.name) || covered.contains(module.name + ".weight")) continue;
    const CompressedModule* lender = compressed.find(*module_of_weight(module.weight->name));
    dense.push_back({module.name, module.kind, module.weight->dtype,
                     lender != nullptr ? lender->dense_shape : module.weight->shape,
                     module.borrows_weight()});
  }
  return dense;
}

}  // namespace bitfold
