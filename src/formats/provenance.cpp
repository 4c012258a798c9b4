#include "formats/provenance.h"

namespace bitfold {

Provenance::Provenance(const Checkpoint& source) {
  const fs::path folder = fs::canonical(
      fs::is_directory(source.folder()) ? source.folder() : fs::absolute(source.folder()).parent_path());
  model_id = fs::is_directory(source.path()) ? folder.filename() : source.path().stem();
  // The Hub's cache keeps a model in models--org--name/snapshots/commit.
  const std::string repository = folder.parent_path().parent_path().filename();
  constexpr std::string_view kPrefix = "models--";
  if (!repository.starts_with(kPrefix) || folder.parent_path().filename() != "snapshots") return;
  model_id = repository.substr(kPrefix.size());
  if (const size_t slash = model_id.find("--"); slash != model_id.npos) model_id.replace(slash, 2, "/");
  revision = folder.filename();
}

}  // namespace bitfold
