#include "jobs/inspect.h"

#include <set>

#include "bitfold/error.h"
#include "formats/registry.h"

namespace bitfold {
namespace {

// Going by the name spares reading gigabytes of weights as text, only to find that they are not JSON.
bool is_checkpoint(const fs::path& path) {
  constexpr uint64_t kMaxManifestBytes = 100'000'000;
  return fs::is_directory(path) || path.extension() == ".safetensors" ||
         (fs::is_regular_file(path) && fs::file_size(path) > kMaxManifestBytes);
}

}  // namespace

Summary inspect(const fs::path& path) {
  if (!is_checkpoint(path)) return {.compressed = describe_manifest(JsonView::read(path))};
  const Checkpoint checkpoint(path);
  const std::unique_ptr<Reader> reader = open_reader(checkpoint);
  const Description compressed = reader ? reader->description() : Description{.method = "dense"};
  return {compressed, dense_modules(checkpoint, compressed), checkpoint.weight_file_bytes()};
}

JsonView read_manifest(const fs::path& path) {
  if (!is_checkpoint(path)) return JsonView::read(path);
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
    dense.push_back(
        {module.name, module.kind, module.weight->dtype, module.weight->shape, module.borrows_weight()});
  }
  return dense;
}

}  // namespace bitfold
