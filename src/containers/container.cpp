#include "containers/container.h"

#include <algorithm>

#include "containers/gguf/gguf_container.h"
#include "containers/safetensors/safetensors_container.h"

namespace bitfold {

std::unique_ptr<const Container> open_container(const fs::path& path) {
  if (gguf::is_gguf(path)) return std::make_unique<gguf::GgufContainer>(path);
  return open_safetensors(path);
}

fs::path model_folder(const fs::path& path) {
  if (fs::is_directory(path) || gguf::is_gguf(path)) return path;
  return path.has_parent_path() ? path.parent_path() : ".";
}

std::optional<JsonView> read_side_json(const fs::path& folder, std::string_view name) {
  return open_container(folder)->side_json(name);
}

bool has_side_file(const fs::path& folder, std::string_view name) {
  return fs::exists(folder / name) || std::ranges::count(open_container(folder)->inner_files(), name) > 0;
}

}  // namespace bitfold
