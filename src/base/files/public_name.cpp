#include "base/files/public_name.h"

#include "base/strings.h"

namespace bitfold {

std::string public_name(const std::string& model) {
  std::error_code ignored;
  if (!model.starts_with('/') && !fs::exists(model, ignored)) return model;
  const fs::path path = (fs::absolute(model) / "").lexically_normal().parent_path();

  constexpr std::string_view kCached = "models--";  // models--org--name/snapshots/commit
  std::string repository = path.parent_path().parent_path().filename();
  if (!repository.starts_with(kCached)) return path.filename();
  repository.erase(0, kCached.size());
  if (const size_t dashes = repository.find("--"); dashes != repository.npos) {
    repository.replace(dashes, 2, "/");
  }
  return repository;
}

std::string without_paths(std::string message, std::span<const fs::path> paths) {
  for (const fs::path& path : paths) {
    const std::string spelled = printable((path / "").parent_path().string());
    if (!contains(spelled, "/") || spelled == "/") continue;
    const std::string name = printable(public_name(path));
    for (size_t at = message.find(spelled); at != message.npos;
         at = message.find(spelled, at + name.size())) {
      message.replace(at, spelled.size(), name);
    }
  }
  return message;
}

}  // namespace bitfold
